#pragma once

#include <map>
#include <string>

#include "core/reuse/encoder.h"
#include "core/schedule/runtime.h"

namespace memshift {

// The chunks of a trial, in any context and codec. It stands in for the store, and encodes a note
// once for all codecs.
class ChunkLibrary {
 public:
  using Chunks = std::vector<std::shared_ptr<const Chunk>>;

  // The chunks are kept in `memory`.
  ChunkLibrary(const Runtime& runtime, KvMemory& memory) : runtime_(runtime), memory_(memory) {}

  // `context` is as LoadEncodingContext takes it.
  absl::StatusOr<const ChunkEncoder*> Encoder(const std::string& context);

  // Null for a note that is too long to encode.
  absl::StatusOr<Chunks> Get(const std::vector<std::span<const TokenId>>& notes,
                             const std::string& context, Codec codec, const Interrupt& interrupt);

 private:
  const Runtime& runtime_;
  KvMemory& memory_;
  std::map<std::string, ChunkEncoder> encoders_;
};

}  // namespace memshift
