// The file of API keys and tenants' limits. docs/operate/security.md describes it.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace memshift {

// Each may do all that the one before it may.
enum class Access { kRead, kWrite, kService };

struct KeyOwner {
  std::string tenant;
  Access access = Access::kRead;
};

// 0 is no limit.
struct TenantLimits {
  int64_t quota_bytes = 0;
  double requests_per_second = 0;
};

struct KeyFile {
  static absl::StatusOr<KeyFile> Parse(const std::string& text);

  std::map<std::string, KeyOwner> keys;  // by HashOfKey
  std::map<std::string, TenantLimits> tenants;
};

// SHA-256, in hexadecimal.
std::string HashOfKey(const std::string& key);

// Adds a new key to the file, which is created if it is missing, and returns the key.
absl::StatusOr<std::string> AddKey(const std::string& path, const std::string& tenant,
                                   const std::string& role);

}  // namespace memshift
