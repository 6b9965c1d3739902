#include "services/worker/engines/answer_start.h"

#include <algorithm>

#include "base/status.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

class JoinedAnswer final : public Decoding {
 public:
  JoinedAnswer(std::optional<FirstToken> first, std::unique_ptr<Decoding> rest, bool strip_space)
      : first_(std::move(first)), rest_(std::move(rest)), strip_space_(strip_space) {}

  absl::StatusOr<DecodedStep> Next() override {
    DecodedStep step;
    if (first_ && own_tokens_ == 0) {
      step = std::move(first_->step);
      own_tokens_ = 1;
    } else {
      ASSIGN_OR_RETURN(step, rest_->Next());
      step.completion_tokens += own_tokens_;
    }
    // Engines decode an answer as more of the prompt, where our decoder takes it as a new text.
    if (!step.text.empty() && std::exchange(strip_space_, false) && step.text[0] == ' ') {
      step.text.erase(0, 1);
    }
    return step;
  }

 private:
  std::optional<FirstToken> first_;
  const std::unique_ptr<Decoding> rest_;
  bool strip_space_;
  int own_tokens_ = 0;
};

}  // namespace

std::optional<FirstToken> DrawFirstToken(const ModelText& model, const ChatRequest& request,
                                         std::span<const TokenId> prompt,
                                         std::span<const float> logits, int max_tokens) {
  if (logits.size() != model.config.vocabulary || !request.rules.is_free()) {
    return std::nullopt;
  }
  FirstToken first{Sampler(request.sampling, prompt).Next(logits), {.completion_tokens = 1}};
  const std::string_view bytes = model.chat_template->spelling().Of(first.token);
  if (!IsValidUtf8(bytes))
    return std::nullopt;  // The engine's text would start inside a character.
  if (std::ranges::count(model.config.stop_tokens, first.token) > 0) {
    first.step.finish_reason = "stop";
  } else {
    first.step.text = bytes;
    if (max_tokens == 1) first.step.finish_reason = "length";
  }
  if (request.top_logprobs) {
    first.step.logprobs.push_back(LogprobsOf(first.token, logits, *request.top_logprobs));
  }
  return first;
}

std::unique_ptr<Decoding> JoinAnswer(const ModelText& model, const ChatRequest& request,
                                     std::optional<FirstToken> first,
                                     std::unique_ptr<Decoding> rest) {
  return std::make_unique<JoinedAnswer>(
      std::move(first), std::move(rest),
      model.tokenizer->strips_leading_space() && !request.continues_text());
}

}  // namespace memshift
