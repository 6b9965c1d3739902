#pragma once

#include <deque>
#include <optional>

#include "core/model/sampler.h"
#include "core/reuse/answer_guard.h"
#include "core/reuse/prefill.h"
#include "core/schedule/runtime.h"
#include "core/text/chat/grammar.h"

namespace memshift {

// A prompt whose KV is in a pool, as an answer starts from it.
struct PromptKv {
  static PromptKv Of(std::vector<TokenId> tokens, PrefillResult prefill);

  std::vector<TokenId> tokens;
  // In a session: the tokens that have rows, and their positions. Otherwise both are empty.
  std::vector<int32_t> live;
  std::vector<int32_t> positions;
  Rows rows;  // of the live tokens, and then any spare ones
  PagedRows paged;
  std::vector<float> logits;
  std::vector<TokenSpan> stale;
  int exact_tokens = 0;
  Rows state;  // of a hybrid, after the prompt. The answer changes it.
};

struct GenerationOptions {
  std::optional<int> max_tokens;  // The context and the pool may allow fewer.
  SamplingOptions sampling{.temperature = 0};
  std::optional<int> top_logprobs;
  Priority priority = Priority::kRequest;
  std::string tenant;
  Interrupt interrupt = Uninterrupted;
};

// Decodes one answer under its guard. Tokens are drawn ahead of those that it gives out for as
// long as the guard holds them back. What the guard computes goes to new rows, since a cache or a
// session shares the prompt's.
class Generation {
 public:
  struct Token {
    TokenId id;
    std::optional<TokenLogprobs> logprobs;
    std::string finish_reason;  // "stop" or "length" in the last
  };

  // `constraint` may be null.
  Generation(const Runtime& runtime, Evictor& pool, PromptKv prompt, GenerationOptions options,
             std::unique_ptr<Constraint> constraint = nullptr);

  // Call until a token has a finish reason.
  absl::StatusOr<Token> Next();

  const std::vector<GuardStep>& steps() const { return guard_->steps(); }
  double paged_reads() const { return paged_reads_; }  // so far, as in Sequence

  // Of the tokens that it has given out. A hybrid's has no rows, which are no use without a state.
  AnswerKv Answer() const;

 private:
  bool IsStop(TokenId token) const { return std::ranges::count(config_.stop_tokens, token) > 0; }
  void StartGuard(const PromptKv& prompt);
  TokenId Sample();
  absl::Status Draw();
  absl::Status Mend(std::span<const int32_t> entries);
  absl::Status Compute(Sequence sequence);

  const Runtime& runtime_;
  const ModelConfig& config_ = runtime_.config;
  Evictor& pool_;
  const GenerationOptions options_;
  const std::unique_ptr<Constraint> constraint_;
  Sampler sampler_;

  const int state_rows_ = config_.state_rows();
  Rows rows_;                       // A hybrid's state comes first. Its guard has nothing to mend.
  std::vector<int32_t> positions_;  // of the prompt's rows
  const PagedRows paged_;
  double paged_reads_ = 0;
  int max_tokens_ = 0;
  std::optional<AnswerGuard> guard_;

  std::vector<TokenId> drawn_;
  int computed_ = 0;  // how many of those have their KV
  int safe_ = 0;      // and how many the guard has let go
  int sent_ = 0;
  std::deque<TokenLogprobs> logprobs_;  // of the drawn tokens that are not sent, if asked for
  std::string finish_reason_;           // set once the last token is drawn
  std::vector<float> logits_;           // that follow the computed tokens
  std::optional<TokenId> proposed_;     // the device's draw from those, which may then be empty
};

}  // namespace memshift
