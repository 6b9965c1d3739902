#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace memshift {

// Reads sizes such as 4096, 512MiB, 1.5 gb or 2Gi. As in Kubernetes, a unit with an i is a power
// of 1,024, and one without is a power of 1,000.
absl::StatusOr<int64_t> ParseByteSize(const std::string& text);

// In the largest binary unit that divides it, so that it reads back exactly.
std::string FormatByteSize(int64_t bytes);

}  // namespace memshift
