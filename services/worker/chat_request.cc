#include "services/worker/chat_request.h"

namespace memshift {

void ChatRequest::Select(int answer) {
  if (answer > 0) ++sampling.seed;
  if (!is_plain()) return;
  const std::vector<TokenId>& tokens = plain_prompts[answer / choices];
  v1::Segments& segments = *prefill.mutable_prompt()->mutable_segments();
  segments.clear_parts();
  segments.add_parts()->mutable_tokens()->mutable_ids()->Add(tokens.begin(), tokens.end());
}

AnswerStart ChatRequest::StartAfter(const ChatTemplate& chat_template,
                                    std::span<const TokenId> prompt) const {
  constexpr size_t kTailTokens = 32;
  const AnswerFormat& format = chat_template.format();
  if (prefill.prompt().chat().opens_call()) return AnswerStart::kInCall;
  if (is_plain()) return AnswerStart::kInText;
  if (!format.thinks && !continues_text()) return AnswerStart::kFree;
  std::string tail;
  for (const TokenId token : prompt.last(std::min(prompt.size(), kTailTokens))) {
    // A token that prints nothing still stands between a message's text and the answer.
    const std::string_view spelled = chat_template.spelling().Of(token);
    tail += spelled.empty() ? "." : spelled;
  }
  return format.StartAfter(tail, continues_text());
}

}  // namespace memshift
