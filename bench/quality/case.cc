#include "bench/quality/case.h"

#include "base/sha256.h"

namespace memshift {

Case Case::Of(std::span<const Segment> segments) {
  Case made;
  std::vector<TokenId>& tokens = made.prompt.tokens;
  for (const Segment& segment : segments) {
    if (segment.memory >= 0) {
      made.prompt.memories.push_back({static_cast<int>(tokens.size()),
                                      static_cast<int>(segment.tokens.size()),
                                      FieldHasher().AddArray(std::span(segment.tokens)).Finish()});
    }
    tokens.insert(tokens.end(), segment.tokens.begin(), segment.tokens.end());
  }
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
  return Of(*segments);
}

}  // namespace memshift
