#include "services/corrector/audit.h"

#include <algorithm>

#include "core/model/sampler.h"

namespace memshift {
namespace {

constexpr size_t kMostWaitingAudits = 16;
// Shorter gaps between requests are not idleness: an audit would only evict prefixes and give up.
constexpr absl::Duration kQuietTime = absl::Milliseconds(100);

}  // namespace

ShadowAudit::ShadowAudit(Batcher& batcher, KvMemory& memory, CorrectorMetrics& metrics, double rate)
    : batcher_(batcher), memory_(memory), metrics_(metrics), rate_(rate), thread_([this] {
        Loop();
      }) {}

ShadowAudit::~ShadowAudit() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }
  thread_.join();
}

void ShadowAudit::BeginRequest() {
  const absl::MutexLock lock(&mutex_);
  ++requests_;
}

void ShadowAudit::EndRequest() {
  const absl::MutexLock lock(&mutex_);
  --requests_;
}

void ShadowAudit::Offer(const Prompt& prompt, const PrefillOptions& options,
                        const PrefillResult& result) {
  if (result.report.repaired_tokens + result.report.session_tokens == 0) return;
  const absl::MutexLock lock(&mutex_);
  if (!absl::Bernoulli(random_, rate_)) return;
  Sample sample{prompt, std::string(options.ChosenMethod().name), options.notes_read_at,
                result.logits};
  if (waiting_.size() >= kMostWaitingAudits || IsWithdrawn(sample))
    return metrics_.CountDroppedAudit();
  waiting_.push_back(std::move(sample));
}

void ShadowAudit::DropWithdrawn() {
  const absl::MutexLock lock(&mutex_);
  std::erase_if(waiting_, [this](const Sample& sample) {
    if (!IsWithdrawn(sample)) return false;
    metrics_.CountDroppedAudit();
    return true;
  });
}

void ShadowAudit::Clear() {
  const auto idle = [this] { return !auditing_; };
  const absl::MutexLock lock(&mutex_);
  ++requests_;
  mutex_.Await(absl::Condition(&idle));
  for (; !waiting_.empty(); waiting_.pop_back()) metrics_.CountDroppedAudit();
  --requests_;
}

bool ShadowAudit::IsWithdrawn(const Sample& sample) {
  return std::ranges::any_of(sample.prompt.memories, [&](const PromptMemory& note) {
    return memory_.WasWithdrawn(note.tag, sample.read_at);
  });
}

void ShadowAudit::Loop() {
  const auto work = [this] { return stopping_ || (requests_ == 0 && !waiting_.empty()); };
  const auto busy = [this] { return stopping_ || requests_ > 0; };
  const PrefillHooks hooks{.interrupt = [&] {
    const absl::MutexLock lock(&mutex_);
    return busy() ? Cancelled("a request has come") : absl::OkStatus();
  }};
  const absl::MutexLock lock(&mutex_);
  while (!stopping_) {
    mutex_.Await(absl::Condition(&work));
    if (mutex_.AwaitWithTimeout(absl::Condition(&busy), kQuietTime) || waiting_.empty()) continue;
    Sample sample = std::move(waiting_.front());
    waiting_.pop_front();
    auditing_ = true;
    mutex_.Unlock();
    const auto full = Prefill(batcher_, memory_, sample.prompt,
                              {.mode = Mode::kFull, .priority = Priority::kIdle}, hooks);
    if (full.ok()) {
      metrics_.CountAudit(sample.method, KlDivergence(full->logits, sample.logits),
                          Likeliest(full->logits) != Likeliest(sample.logits));
    }
    mutex_.Lock();
    auditing_ = false;
    if (absl::IsCancelled(full.status()) && !IsWithdrawn(sample)) {
      waiting_.push_front(std::move(sample));
    } else if (!full.ok()) {
      metrics_.CountDroppedAudit();
    }
  }
}

}  // namespace memshift
