#pragma once

#include <map>
#include <string>

#include "core/reuse/encoder.h"
#include "core/reuse/prefill.h"
#include "core/schedule/runtime.h"

namespace memshift {

// The chunks of a trial, in any context and codec. It stands in for the store, and encodes a note
// once for all codecs.
class ChunkLibrary {
 public:
  // The chunks are kept in `memory`.
  ChunkLibrary(const Runtime& runtime, KvMemory& memory) : runtime_(runtime), memory_(memory) {}

  // `context` is as LoadEncodingContext takes it.
  absl::StatusOr<const ChunkEncoder*> Encoder(const std::string& context);

  // One for each memory, and null if that is too long to encode.
  absl::StatusOr<Chunks> Get(const Prompt& prompt, const std::string& context, Codec codec,
                             const Interrupt& interrupt);

 private:
  const Runtime& runtime_;
  KvMemory& memory_;
  std::map<std::string, ChunkEncoder> encoders_;
};

// What a prefill asks for, out of the chunks of all its memories.
inline auto FetchFrom(const Chunks& chunks) {
  return [&chunks](const std::vector<int>& wanted) {
    Chunks found(wanted.size());
    std::ranges::transform(wanted, found.begin(), [&](int index) { return chunks[index]; });
    return found;
  };
}

}  // namespace memshift
