#include "services/common/key_file.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/secret.h"
#include "base/sha256.h"
#include "base/status.h"
#include "proto/limits.h"
#include "services/common/defaults.h"

namespace memshift {
namespace {

constexpr int kKeyFileVersion = 1;

absl::StatusOr<Access> AccessOf(const std::string& role) {
  if (role == "read") return Access::kRead;
  if (role == "write") return Access::kWrite;
  if (role == "service") return Access::kService;
  return InvalidArgument("a key's role is read, write or service, not \"{:.32}\"", role);
}

absl::StatusOr<TenantLimits> LimitsOf(const nlohmann::json& fields) {
  TenantLimits limits;
  for (const auto& [name, value] : fields.get<nlohmann::json::object_t>()) {
    if (!value.is_number() || value < 0 || value > 1e18)
      return InvalidArgument("{} is not a number from 0 on", name);
    if (name == "quota_bytes") {
      limits.quota_bytes = value;
    } else if (name == "requests_per_second") {
      limits.requests_per_second = value;
    } else {
      return InvalidArgument("a tenant has no limit named \"{:.32}\"", name);
    }
  }
  return limits;
}

}  // namespace

absl::StatusOr<KeyFile> KeyFile::Parse(const std::string& text) try {
  const nlohmann::json file = nlohmann::json::parse(text);
  if (file.at("version") != kKeyFileVersion)
    return InvalidArgument("its version is not {}", kKeyFileVersion);
  KeyFile read;
  for (const nlohmann::json& key : file.at("keys")) {
    const std::string hash = absl::AsciiStrToLower(key.at("sha256").get<std::string>());
    if (hash.size() != HashOfKey("").size())
      return InvalidArgument("a key's sha256 lacks its 64 digits");
    KeyOwner& owner = read.keys[hash];
    ASSIGN_OR_RETURN(owner.access, AccessOf(key.at("role")));
    owner.tenant = key.value("tenant", owner.access == Access::kService ? kDefaultTenant : "");
    if (owner.tenant.empty() || owner.tenant.size() > kMaxNameBytes) {
      return InvalidArgument("a key needs a tenant of 1 to {} bytes", kMaxNameBytes);
    }
  }
  for (const auto& [tenant, limits] : file.value("tenants", nlohmann::json::object_t())) {
    ASSIGN_OR_RETURN(read.tenants[tenant], LimitsOf(limits));
  }
  return read;
} catch (const nlohmann::json::exception& error) {
  return InvalidArgument("it is malformed: {}", error.what());
}

std::string HashOfKey(const std::string& key) { return FieldHasher().AddRaw(key).FinishHex(); }

absl::StatusOr<std::string> AddKey(const std::string& path, const std::string& tenant,
                                   const std::string& role) {
  nlohmann::ordered_json file{{"version", kKeyFileVersion}};
  std::error_code error;
  if (std::filesystem::exists(path, error)) {
    ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    RETURN_IF_ERROR(Annotate(KeyFile::Parse(text).status(), path));
    file = nlohmann::ordered_json::parse(text);
  }
  std::string key = "msk_" + NewSecret();
  nlohmann::ordered_json entry{{"sha256", HashOfKey(key)}, {"role", role}};
  if (!tenant.empty()) entry["tenant"] = tenant;
  file["keys"].push_back(std::move(entry));
  const std::string text =
      file.dump(2, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  RETURN_IF_ERROR(KeyFile::Parse(text).status());
  RETURN_IF_ERROR(ReplaceFile(path, text));  // A running server never sees half of it.
  return key;
}

}  // namespace memshift
