#pragma once

#include <string>

namespace memshift {

// The tenant of every call to a server that has no API keys.
inline std::string DefaultTenant() { return "default"; }

}  // namespace memshift
