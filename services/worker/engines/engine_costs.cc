#include "services/worker/engines/engine_costs.h"

#include <spdlog/spdlog.h>

#include "absl/time/clock.h"
#include "base/secret.h"
#include "base/status.h"

namespace memshift {
namespace {

constexpr int kGrowth = 4;
constexpr int kMostTimedTokens = 8192;
constexpr int kTries = 2;  // The first of a size may compile or allocate.
// Once a size takes this long, a request's fixed cost no longer hides the slope.
constexpr absl::Duration kLongEnough = absl::Milliseconds(500);
constexpr absl::Duration kEngineSpin = absl::Seconds(1);  // vLLM's, after a request

// Runs `trial` on ever longer starts of the tokens.
absl::Status TryEachSize(std::span<const TokenId> tokens,
                         const std::function<absl::Status(std::span<const TokenId>)>& trial) {
  absl::Duration best;
  for (size_t size = kLeastAmount; size <= tokens.size() && best < kLongEnough; size *= kGrowth) {
    best = absl::InfiniteDuration();
    for (int attempt = 0; attempt < kTries; ++attempt) {
      const absl::Time start = absl::Now();
      RETURN_IF_ERROR(trial(tokens.first(size)));
      best = std::min(best, absl::Now() - start);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status EngineCosts::Calibrate(const EngineIdentity& engine, const Interrupt& interrupt) {
  prefill_.Clear();
  load_.Clear();
  ASSIGN_OR_RETURN(const auto words, model_.tokenizer->EncodeText(" One sheep follows another."));
  std::vector<TokenId> all(
      std::clamp(std::min(engine.context, model_.config.context) - 1, 0, kMostTimedTokens));
  for (size_t i = 0; i < all.size(); ++i) all[i] = words[i % words.size()];
  const ChatRequest request{.sampling = {.temperature = 0}};
  RETURN_IF_ERROR(TryEachSize(all, [&](std::span<const TokenId> tokens) {
    Completion completion{request, interrupt, engine.model, tokens};
    completion.salt = NewSecret();
    RETURN_IF_ERROR(Complete(completion, /*is_uncached=*/true).status());
    ASSIGN_OR_RETURN(const auto staged, StageInFull(corrector_, tokens, interrupt));
    completion.kv = &staged.kv();
    completion.kv_rows = tokens.size();
    return Complete(completion, /*is_uncached=*/true).status();
  }));
  spdlog::debug("the engine's times: {}", Describe().ShortDebugString());
  // The corrector once more, by itself: on a CPU, the engine's spinning threads have slowed it.
  absl::SleepFor(kEngineSpin);
  return TryEachSize(all, [&](std::span<const TokenId> tokens) {
    ASSIGN_OR_RETURN(const auto staged, StageInFull(corrector_, tokens, interrupt));
    return corrector_.Release(staged.kv(), 0).status();
  });
}

absl::StatusOr<StartedCompletion> EngineCosts::Complete(const Completion& completion,
                                                        bool is_uncached) {
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(StartedCompletion started, connector_.Complete(completion));
  const int tokens = completion.tokens.size();
  if (is_uncached && completion.kv == nullptr) {
    prefill_.Add(tokens, absl::Now() - start);
  } else if (is_uncached && started.hand_over.ok()) {
    load_.Add(tokens, absl::Now() - start);
  }
  return started;
}

v1::EngineCosts EngineCosts::Describe() const {
  v1::EngineCosts costs;
  *costs.mutable_prefill() = prefill_.points();
  *costs.mutable_load() = load_.points();
  costs.set_keeps_prefixes(connector_.keeps_prefixes());
  return costs;
}

}  // namespace memshift
