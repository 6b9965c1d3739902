#include "services/corrector/audit/audit.h"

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

ShadowAudit::ShadowAudit(const Runtime& runtime, KvMemory& memory, ChunkProvider& provider,
                         OwnerSettings& owners, CorrectorMetrics& metrics, double rate)
    : runtime_(runtime),
      memory_(memory),
      provider_(provider),
      owners_(owners),
      metrics_(metrics),
      rate_(rate),
      thread_([this] { Loop(); }) {}

ShadowAudit::~ShadowAudit() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  thread_.join();
}

std::shared_ptr<void> ShadowAudit::Pause() {
  const MutexLock lock(mutex_);
  ++requests_;
  return {nullptr, [this](void*) {
            const MutexLock resuming(mutex_);
            --requests_;
          }};
}

void ShadowAudit::Offer(const BuiltPrompt& built, const PrefillOptions& options,
                        const PrefillReport& report, bool checked) {
  if (report.repaired_tokens + report.session_tokens == 0) return;
  const bool watched = owners_.IsWatched({options.tenant, options.user}, absl::Now());
  const MutexLock lock(mutex_);
  if (!watched && !absl::Bernoulli(random_, rate_)) return;
  Sample sample{built, options, checked};
  sample.options.priority = Priority::kIdle;
  if (waiting_.size() >= kMostWaitingAudits || IsWithdrawn(sample))
    return metrics_.CountDroppedAudit();
  waiting_.push_back(std::move(sample));
}

void ShadowAudit::DropWithdrawn() {
  const MutexLock lock(mutex_);
  std::erase_if(waiting_, [this](const Sample& sample) {
    if (!IsWithdrawn(sample)) return false;
    metrics_.CountDroppedAudit();
    return true;
  });
}

void ShadowAudit::BreakOff() {
  const auto idle = [this]() REQUIRES(mutex_) { return !auditing_; };
  const MutexLock lock(mutex_);
  ++requests_;
  mutex_.Await(idle);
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
    Chunks chunks;
    for (const auto& found :
         provider_.Find(wanted, sample.options.notes_read_at, absl::InfiniteFuture())) {
      chunks.push_back(found.value_or(nullptr));
    }
    return chunks;
  };
  const int room = runtime_.config.context - std::ssize(prompt.tokens) + 1;
  GenerationOptions greedy{.max_tokens = std::min(kAuditedTokens, room),
                           .priority = Priority::kIdle};
  greedy.tenant = options.tenant;  // In the braces, these make GCC 12 warn of an unset map.
  greedy.interrupt = interrupt;
  const PrefillOptions full{
      .mode = Mode::kFull, .tenant = options.tenant, .priority = Priority::kIdle};
  std::vector<float> logits[2];
  GreedyAnswer answers[2];
  // The served side is first, while the cache still has the KV that the request was given.
  for (const int side : {0, 1}) {
    ASSIGN_OR_RETURN(PrefillResult prefill,
                     Prefill(*runtime_.scheduler, memory_, prompt, side == 0 ? options : full,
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
  const char* const result = changed                         ? "changed"
                             : served.tokens == exact.tokens ? "same"
                                                             : "reworded";
  const MutexLock lock(mutex_);
  ++results_[options.tenant][result];
  metrics_.CountAudit(std::string(options.ChosenMethod().name), KlDivergence(logits[1], logits[0]),
                      result);
  return absl::OkStatus();
}

std::map<std::string, int64_t> ShadowAudit::ResultsOf(const std::string& tenant) {
  const MutexLock lock(mutex_);
  return results_[tenant];
}

void ShadowAudit::Loop() {
  const auto work = [this]() REQUIRES(mutex_) {
    return stopping_ || (requests_ == 0 && !waiting_.empty());
  };
  const auto busy = [this]() REQUIRES(mutex_) { return stopping_ || requests_ > 0; };
  const Interrupt interrupt = [&] {
    const MutexLock lock(mutex_);
    return busy() ? Cancelled("a request has come") : absl::OkStatus();
  };
  const MutexLock lock(mutex_);
  while (!stopping_) {
    mutex_.Await(work);
    if (mutex_.Await(busy, kQuietTime) || waiting_.empty()) continue;
    Sample sample = std::move(waiting_.front());
    waiting_.pop_front();
    auditing_ = true;
    const absl::Status status = Unlocked(mutex_, [&] { return Audit(sample, interrupt); });
    auditing_ = false;
    if (absl::IsCancelled(status) && !IsWithdrawn(sample)) {
      waiting_.push_front(std::move(sample));
    } else if (!status.ok()) {
      metrics_.CountDroppedAudit();
    }
  }
}

}  // namespace memshift
