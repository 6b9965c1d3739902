#include "services/common/gate.h"

#include <spdlog/spdlog.h>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "base/status.h"
#include "core/text/tokenizer/unicode.h"
#include "proto/limits.h"
#include "services/common/defaults.h"
#include "services/common/overload.h"

namespace memshift {

absl::StatusOr<std::unique_ptr<Gate>> Gate::Open(const std::string& path,
                                                 bool services_need_certificates) {
  auto gate = std::make_unique<Gate>();
  gate->services_need_certificates_ = services_need_certificates;
  if (path.empty()) return gate;
  RETURN_IF_ERROR(gate->Load(path));
  gate->reloader_.emplace(absl::Seconds(1),
                          [&gate = *gate, path, last = absl::OkStatus()]() mutable {
                            const absl::Status status = gate.Load(path);
                            if (!status.ok() && status != last)
                              spdlog::error("keeping the earlier keys: {}", Message(status));
                            last = status;
                          });
  return gate;
}

absl::Status Gate::Load(const std::string& path) {
  ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  if (text == text_) return absl::OkStatus();
  absl::StatusOr<KeyFile> file = KeyFile::Parse(text);
  RETURN_IF_ERROR(Annotate(file.status(), path));
  spdlog::info("read {} API keys", file->keys.size());
  text_ = std::move(text);
  const MutexLock lock(mutex_);
  file_ = *std::move(file);
  return absl::OkStatus();
}

absl::StatusOr<Caller> Gate::Admit(const Claim& claim, Access needed) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const KeyOwner owner, Identify(claim, needed));
  Caller caller{.tenant = claim.tenant.empty() ? owner.tenant : claim.tenant,
                .is_service = owner.access == Access::kService};
  if (caller.tenant != owner.tenant && !(caller.is_service && file_)) {
    return file_ ? PermissionDenied("only a service may name a tenant")
                 : PermissionDenied("this server has no --keys, and so only one tenant");
  }
  if (caller.tenant.size() > kMaxNameBytes || !IsValidUtf8(caller.tenant))
    return InvalidArgument("a tenant has at most {} bytes of UTF-8", kMaxNameBytes);
  if (!file_ || !file_->tenants.contains(caller.tenant)) return caller;
  const TenantLimits& limits = file_->tenants.at(caller.tenant);
  caller.quota_bytes = limits.quota_bytes;
  // A service's calls follow from a request that has been counted.
  if (!caller.is_service) RETURN_IF_ERROR(TakeRequest(caller.tenant, limits.requests_per_second));
  return caller;
}

absl::StatusOr<KeyOwner> Gate::Identify(const Claim& claim, Access needed) const {
  constexpr char kScheme[] = "Bearer ";
  const std::string hash = absl::StartsWithIgnoreCase(claim.authorization, kScheme)
                               ? HashOfKey(claim.authorization.substr(sizeof kScheme - 1))
                               : "";
  KeyOwner owner{kDefaultTenant, Access::kService};
  if (file_) {
    const auto found = file_->keys.find(hash);
    if (found == file_->keys.end()) return Unauthenticated("the API key is missing or unknown");
    owner = found->second;
  }
  if (owner.access < needed) {
    return PermissionDenied("this call needs a key of the role {}",
                            needed == Access::kWrite ? "write" : "service");
  }
  if (owner.access < Access::kService || !services_need_certificates_ || claim.has_certificate)
    return owner;
  if (file_ || needed == Access::kService)
    return PermissionDenied("a service needs a client certificate");
  return KeyOwner{owner.tenant, Access::kWrite};
}

// A bucket holds one second's requests, and at least one.
absl::Status Gate::TakeRequest(const std::string& tenant, double per_second) {
  if (per_second == 0) return absl::OkStatus();
  Bucket& bucket = buckets_[tenant];
  const absl::Time now = absl::Now();
  const double earned =
      per_second * std::max(0.0, absl::ToDoubleSeconds(now - std::exchange(bucket.filled, now)));
  bucket.requests = std::min(bucket.requests + earned, std::max(per_second, 1.0));
  if (bucket.requests < 1) {
    return WithRetryHint(
        ResourceExhausted("the tenant is past its {} requests a second", per_second),
        absl::Seconds((1 - bucket.requests) / per_second));
  }
  bucket.requests -= 1;
  return absl::OkStatus();
}

}  // namespace memshift
