#pragma once

#include "absl/time/time.h"

namespace memshift {

// The tenant of every call to a server that has no API keys.
inline constexpr char kDefaultTenant[] = "default";

// How long each role keeps a session's KV after it last heard of the session.
inline constexpr absl::Duration kDefaultSessionTtl = absl::Hours(1);

}  // namespace memshift
