#include "eval/harness/case.h"

#include "base/sha256.h"

namespace memshift {

Case Case::Of(std::span<const Segment> chat, const Tokenizer& tokenizer) {
  Case made{Prompt::OfChat(chat, tokenizer)};
  for (PromptMemory& memory : made.prompt.memories) {
    memory.key = FieldHasher().AddArray(made.Tokens(memory)).Finish();
  }
  return made;
}

Case Case::Reordered() const {
  Case made{.user = user, .answer_tokens = answer_tokens};
  std::vector<TokenId>& tokens = made.prompt.tokens;
  auto next = prompt.tokens.begin();
  auto other = prompt.memories.rbegin();
  for (const PromptMemory& memory : prompt.memories) {
    tokens.insert(tokens.end(), next, prompt.tokens.begin() + memory.first);
    std::ranges::copy(Tokens(*other++), std::back_inserter(tokens));
    next = prompt.tokens.begin() + memory.end();
  }
  tokens.insert(tokens.end(), next, prompt.tokens.end());
  return made;
}

absl::StatusOr<Case> Case::Ask(const Runtime& runtime, std::span<const std::string> notes,
                               const std::string& question) {
  ChatMessage chat[] = {{"system", {{"Answer the question from the notes, in a few words."}}},
                        {"user", {{"Notes:\n"}}}};
  int index = 0;
  for (const std::string& note : notes) chat[1].parts.push_back({note, index++});
  chat[1].parts.push_back({"\nQuestion: " + question});
  auto segments = runtime.chat_template->Render(chat);
  // Some templates refuse a system message.
  if (!segments.ok()) segments = runtime.chat_template->Render(std::span(chat).last(1));
  RETURN_IF_ERROR(segments.status());
  return Of(*segments, *runtime.tokenizer);
}

}  // namespace memshift
