// Quantizes stored KV. kernels/chunk_layout.h gives the format, and the devices decode it.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/chunk_layout.h"

namespace memshift {

inline constexpr Codec kDefaultCodec = Codec::kInt8;

// In the order of Codec.
const std::vector<std::string>& CodecNames();
const std::string& CodecName(Codec codec);
// An unknown name is INVALID_ARGUMENT, with the names that exist.
absl::StatusOr<Codec> FindCodec(const std::string& name);

// Fills `to`, whose bytes are zero, from a bf16 block of the same size. Both are in host memory.
void QuantizeBlock(const ChunkBlock& from, const ChunkBlock& to);

}  // namespace memshift
