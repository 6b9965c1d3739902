#include "services/worker/engines/engine_costs.h"

#include "absl/time/clock.h"
#include "base/secret.h"
#include "base/status.h"

namespace memshift {
namespace {

constexpr int kGrowth = 4;
constexpr int kMostTimedTokens = 8192;
constexpr int kTries = 2;  // The first of a size may compile or allocate.
// Once a size takes this long both ways together, a request's fixed cost no longer hides the slope.
constexpr absl::Duration kLongEnough = absl::Milliseconds(600);

}  // namespace

absl::Status EngineCosts::Calibrate(const EngineIdentity& engine, const Interrupt& interrupt) {
  prefill_.Clear();
  load_.Clear();
  ASSIGN_OR_RETURN(const auto words, model_.tokenizer->EncodeText(" One sheep follows another."));
  const ChatRequest request{.sampling = {.temperature = 0}};
  const int most = std::min({engine.context - 1, model_.config.context - 1, kMostTimedTokens});
  absl::Duration best;
  for (int size = kLeastAmount; size <= most && best < kLongEnough; size *= kGrowth) {
    std::vector<TokenId> tokens(size);
    for (int i = 0; i < size; ++i) tokens[i] = words[i % words.size()];
    v1::StageRequest stage;
    stage.mutable_reuse()->set_mode(v1::MODE_FULL);
    *stage.mutable_prompt()->mutable_segments()->add_parts()->mutable_tokens()->mutable_ids() = {
        tokens.begin(), tokens.end()};
    best = absl::InfiniteDuration();
    for (int attempt = 0; attempt < kTries; ++attempt) {
      const absl::Time start = absl::Now();
      Completion completion{request, interrupt, engine.model, tokens};
      completion.salt = NewSecret();
      RETURN_IF_ERROR(Complete(completion, /*is_uncached=*/true).status());
      ASSIGN_OR_RETURN(const auto staged, corrector_.Stage({.interrupt = interrupt}, stage));
      completion.kv = &staged.kv();
      completion.kv_rows = size;
      RETURN_IF_ERROR(Complete(completion, /*is_uncached=*/true).status());
      best = std::min(best, absl::Now() - start);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<StartedCompletion> EngineCosts::Complete(const Completion& completion,
                                                        bool is_uncached) {
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(StartedCompletion started, connector_.Complete(completion));
  const int tokens = completion.tokens.size();
  if (is_uncached && completion.kv == nullptr) {
    prefill_.Add(PrefillWork(model_.config, tokens, tokens), absl::Now() - start);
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
