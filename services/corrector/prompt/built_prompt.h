#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/session/transcript.h"
#include "services/corrector/prompt/note.h"

namespace memshift {

// Why some tokens could not be reused, as PromptSpan names it.
struct MissedSpan {
  TokenSpan span;
  std::string reason;
};

// Only that of a session has its messages.
struct BuiltPrompt : Transcript {
  // The memory overlaps no other.
  void AddMemory(PromptMemory memory, Note note) {
    const auto next =
        std::ranges::upper_bound(prompt.memories, memory.first, {}, &PromptMemory::first);
    notes.insert(notes.begin() + (next - prompt.memories.begin()), std::move(note));
    prompt.memories.insert(next, std::move(memory));
  }

  std::vector<TokenId> TokensOf(const TokenSpan& span) const {
    return {prompt.tokens.begin() + span.first, prompt.tokens.begin() + span.end()};
  }

  std::vector<Note> notes;                      // one for each of the prompt's memories
  std::vector<std::string> roles;               // one for each of its texts
  std::shared_ptr<const ChunkEncoder> encoder;  // the tenant's
  absl::Status detection;                       // why stored notes could not be looked for
};

}  // namespace memshift
