// Turns notes into chunks. A note is encoded behind an invented context whose KV is then left out.
// Encoded alone, a note's first tokens would become an attention sink, and those outliers would
// spoil any estimate of its drift.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/runtime.h"
#include "core/reuse/kv_memory.h"

namespace memshift {

// The invented notes that are used unless an operator gives others.
std::string_view DefaultInventedNotes();

// The start of a chat: a system prompt, and a user's message up to the end of `invented_notes`.
// These must never be anyone's real notes, or erasing one note would not erase it.
absl::StatusOr<std::vector<TokenId>> RenderEncodingContext(const Runtime& runtime,
                                                           std::string_view invented_notes);

// Threads may share one.
class ChunkEncoder {
 public:
  ChunkEncoder(Batcher& batcher, KvMemory& memory, std::vector<TokenId> context);

  // SHA-256 of all that a note's chunk depends on: model, context, codec and tokens.
  std::string Digest(std::span<const TokenId> note) const;

  // The most tokens that one call of Encode takes.
  int capacity() const;

  // In one background pass. No note is empty.
  absl::StatusOr<std::vector<std::shared_ptr<const Chunk>>> Encode(
      const std::vector<std::span<const TokenId>>& notes, const Interrupt& interrupt) const;

 private:
  Batcher& batcher_;
  KvMemory& memory_;
  const std::vector<TokenId> context_;
  const std::string context_digest_;
};

}  // namespace memshift
