// The names of the codecs. kernels/chunk_layout.h gives their format.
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

}  // namespace memshift
