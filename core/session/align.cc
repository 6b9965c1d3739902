#include "core/session/align.h"

#include <algorithm>

namespace memshift {
namespace {

// Text between two memories, such as a newline or a number, comes and goes with them.
constexpr int kSeparatorTokens = 8;

struct Cursor {
  bool AtMemory() const { return memory != prompt.memories.end() && memory->first == at; }

  // Moves past the memories that start here, if any, and returns their tokens.
  std::span<const TokenId> TakeMemories() {
    const int first = at;
    if (AtMemory()) {
      for (; memory != prompt.memories.end() && memory->first - at <= kSeparatorTokens; ++memory) {
        at = memory->end();
      }
    }
    return std::span(prompt.tokens).subspan(first, at - first);
  }

  const Prompt& prompt;
  std::vector<PromptMemory>::const_iterator memory = prompt.memories.begin();
  int at = 0;
};

}  // namespace

std::vector<int32_t> AlignPastMemories(const Prompt& before, const Prompt& now) {
  std::vector<int32_t> sources(now.tokens.size(), -1);
  Cursor from{before};
  Cursor to{now};
  while (from.at < before.tokens.size() && to.at < now.tokens.size()) {
    if (from.AtMemory() || to.AtMemory()) {
      const auto old_notes = from.TakeMemories();
      if (!std::ranges::equal(old_notes, to.TakeMemories())) continue;
      for (int back = old_notes.size(); back > 0; --back) sources[to.at - back] = from.at - back;
    } else if (before.tokens[from.at] == now.tokens[to.at]) {
      sources[to.at++] = from.at++;
    } else {
      break;
    }
  }
  return sources;
}

}  // namespace memshift
