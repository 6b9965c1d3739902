#pragma once

#include <cstdint>

namespace memshift {

using TokenId = int32_t;

}  // namespace memshift
