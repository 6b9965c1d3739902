// Turns notes into chunks.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/reuse/kv_memory.h"
#include "core/schedule/scheduler.h"

namespace memshift {

// Threads may share one.
class ChunkEncoder {
 public:
  // Notes are encoded behind `context`, whose KV is then left out.
  ChunkEncoder(Scheduler& scheduler, KvMemory& memory, std::vector<TokenId> context,
               Codec codec = Codec::kBf16);

  // SHA-256 of all that a note's chunk depends on: model, context, codec and tokens.
  std::string Digest(std::span<const TokenId> note) const;

  Codec codec() const { return codec_; }

  // The most tokens that one call of Encode takes.
  int capacity() const;

  // In one background pass. No note is empty.
  absl::StatusOr<std::vector<std::shared_ptr<const Chunk>>> Encode(
      const std::vector<std::span<const TokenId>>& notes, const Interrupt& interrupt) const;

 private:
  Scheduler& scheduler_;
  KvMemory& memory_;
  const std::vector<TokenId> context_;
  const std::string context_digest_;
  const Codec codec_;
};

}  // namespace memshift
