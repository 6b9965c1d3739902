#include "services/corrector/audit.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/model/sampler.h"
#include "core/reuse/greedy_answer.h"

namespace memshift {
namespace {

constexpr size_t kMostWaitingAudits = 16;
constexpr int kAuditedTokens = 64;  // of an answer
// Shorter gaps between requests are not idleness: an audit would only evict prefixes and give up.
constexpr absl::Duration kQuietTime = absl::Milliseconds(100);

}  // namespace

ShadowAudit::ShadowAudit(const Runtime& runtime, KvMemory& memory, ChunkSupply& supply,
                         OwnerSettings& owners, CorrectorMetrics& metrics, double rate)
    : runtime_(runtime),
      memory_(memory),
      supply_(supply),
      owners_(owners),
      metrics_(metrics),
      rate_(rate),
      thread_([this] { Loop(); }) {}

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

void ShadowAudit::Offer(const BuiltPrompt& built, const PrefillOptions& options,
                        const PrefillReport& report, bool checked) {
  if (report.repaired_tokens + report.session_tokens == 0) return;
  const bool watched = owners_.IsWatched({options.tenant, options.user}, absl::Now());
  const absl::MutexLock lock(&mutex_);
  if (!watched && !absl::Bernoulli(random_, rate_)) return;
  Sample sample{built, options, checked};
  sample.options.priority = Priority::kIdle;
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

void ShadowAudit::BreakOff() {
  const auto idle = [this] { return !auditing_; };
  const absl::MutexLock lock(&mutex_);
  ++requests_;
  mutex_.Await(absl::Condition(&idle));
  --requests_;
}

bool ShadowAudit::IsWithdrawn(const Sample& sample) {
  return std::ranges::any_of(sample.built.prompt.Dependencies(), [&](const Dependency& source) {
    return memory_.WasWithdrawn(source.tag, sample.options.notes_read_at);
  });
}

absl::Status ShadowAudit::Audit(const Sample& sample, const Interrupt& interrupt) {
  const auto& [built, options, checked] = sample;
  const Prompt& prompt = built.prompt;
  const auto fetch = [&, &notes = built.notes](const std::vector<int>& memories) {
    std::vector<const Note*> wanted(memories.size());
    std::ranges::transform(memories, wanted.begin(), [&](int index) { return &notes[index]; });
    std::vector<std::shared_ptr<const Chunk>> chunks;
    for (const auto& found :
         supply_.Find(wanted, sample.options.notes_read_at, absl::InfiniteFuture())) {
      chunks.push_back(found.value_or(nullptr));
    }
    return chunks;
  };
  const int room = runtime_.config.context - std::ssize(prompt.tokens) + 1;
  const GreedyOptions greedy{std::min(kAuditedTokens, room), Priority::kIdle, interrupt,
                             options.tenant};
  const PrefillOptions full{
      .mode = Mode::kFull, .tenant = options.tenant, .priority = Priority::kIdle};
  std::vector<float> logits[2];
  GreedyAnswer answers[2];
  // The served side is first, while the cache still has the KV that the request was given.
  for (const int side : {0, 1}) {
    ASSIGN_OR_RETURN(PrefillResult prefill,
                     Prefill(*runtime_.batcher, memory_, prompt, side == 0 ? options : full,
                             {.interrupt = interrupt, .fetch = fetch}));
    logits[side] = prefill.logits;
    if (!checked) prefill.stale.clear();
    ASSIGN_OR_RETURN(answers[side],
                     AnswerGreedily(runtime_, memory_, prompt, std::move(prefill), greedy));
  }
  const auto& [served, exact] = answers;
  const bool changed = ChangesValues(*runtime_.tokenizer, prompt, exact.tokens, served.tokens);
  if (options.choice) {
    const bool normal = options.choice->caution == Caution::kNormal;
    if (const auto moved = owners_.Record({options.tenant, options.user},
                                          normal ? GuardSetting::kNormal : GuardSetting::kCautious,
                                          changed, absl::Now())) {
      metrics_.CountMovedOwner(SettingName(*moved));
    }
  }
  metrics_.CountAudit(std::string(options.ChosenMethod().name), KlDivergence(logits[1], logits[0]),
                      changed                         ? "changed"
                      : served.tokens == exact.tokens ? "same"
                                                      : "reworded");
  return absl::OkStatus();
}

void ShadowAudit::Loop() {
  const auto work = [this] { return stopping_ || (requests_ == 0 && !waiting_.empty()); };
  const auto busy = [this] { return stopping_ || requests_ > 0; };
  const Interrupt interrupt = [&] {
    const absl::MutexLock lock(&mutex_);
    return busy() ? Cancelled("a request has come") : absl::OkStatus();
  };
  const absl::MutexLock lock(&mutex_);
  while (!stopping_) {
    mutex_.Await(absl::Condition(&work));
    if (mutex_.AwaitWithTimeout(absl::Condition(&busy), kQuietTime) || waiting_.empty()) continue;
    Sample sample = std::move(waiting_.front());
    waiting_.pop_front();
    auditing_ = true;
    mutex_.Unlock();
    const absl::Status status = Audit(sample, interrupt);
    mutex_.Lock();
    auditing_ = false;
    if (absl::IsCancelled(status) && !IsWithdrawn(sample)) {
      waiting_.push_front(std::move(sample));
    } else if (!status.ok()) {
      metrics_.CountDroppedAudit();
    }
  }
}

}  // namespace memshift
