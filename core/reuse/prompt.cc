#include "core/reuse/prompt.h"

#include <algorithm>
#include <utility>

namespace memshift {

Prompt Prompt::Of(std::span<const Segment> segments) {
  Prompt prompt;
  for (const Segment& segment : segments) {
    const int first = prompt.tokens.size();
    if (segment.memory >= 0) {
      prompt.memories.push_back({first, static_cast<int>(segment.tokens.size())});
    }
    for (const MessageStart& start : segment.starts) prompt.texts.push_back({first + start.token});
    prompt.tokens.insert(prompt.tokens.end(), segment.tokens.begin(), segment.tokens.end());
  }
  int end = prompt.tokens.size();
  for (auto text = prompt.texts.rbegin(); text != prompt.texts.rend(); ++text) {
    text->tokens = std::exchange(end, text->first) - text->first;
  }
  return prompt;
}

Prompt Prompt::OfChat(std::span<const Segment> segments, const Tokenizer& tokenizer) {
  Prompt prompt = Of(segments);
  // The template goes on from a control token, which prints nothing.
  const auto prints = [&](TokenId token) { return !tokenizer.TokenBytes(token).empty(); };
  for (TokenSpan& text : prompt.texts) {
    const auto own = std::span(prompt.tokens).subspan(text.first, text.tokens);
    text.tokens =
        std::find_if_not(std::ranges::find_if(own, prints), own.end(), prints) - own.begin();
  }
  return prompt;
}

std::vector<Dependency> Prompt::Dependencies() const {
  std::vector<Dependency> all = sources;
  for (const PromptMemory& note : memories) {
    if (!note.tag.empty()) all.push_back({note.first, note.tag});
  }
  std::ranges::stable_sort(all, {}, &Dependency::position);
  return all;
}

}  // namespace memshift
