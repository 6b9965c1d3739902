#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/secret.h"
#include "base/ticker.h"
#include "services/common/key_file.h"

namespace grpc {
class ServerContext;
}

namespace memshift {

// What a caller has shown.
struct Claim {
  static Claim Of(const grpc::ServerContext& context);

  std::string authorization;  // "Bearer KEY"
  std::string tenant;         // if it names one
  bool has_certificate = false;
};

struct Pass {
  std::string tenant;
  bool is_service = false;
  int64_t quota_bytes = 0;
};

// Decides who may call a process, as which tenant, and how often. Threads may share one.
class Gate {
 public:
  // Lets everyone in as the one tenant.
  Gate() = default;
  // Reads the file again whenever it changes. An empty path means no keys.
  static absl::StatusOr<std::unique_ptr<Gate>> Open(const std::string& path,
                                                    bool services_need_certificates);

  absl::StatusOr<Pass> Admit(const Claim& claim, Access needed);
  // Whether the key would do, for a call that is admitted and counted later.
  absl::Status Check(const Claim& claim, Access needed);

  // With which the roles of this process call each other.
  const std::string& own_key() const { return own_key_; }

 private:
  struct Bucket {
    double requests = 0;
    absl::Time filled = absl::UnixEpoch();
  };

  absl::StatusOr<KeyOwner> Identify(const Claim& claim, Access needed) const;
  absl::Status TakeRequest(const std::string& tenant, double per_second);
  absl::Status Load(const std::string& path);

  const std::string own_key_ = NewSecret();
  const std::string own_hash_ = HashOfKey(own_key_);
  bool services_need_certificates_ = false;
  std::optional<std::string> text_;  // of the file, as it was last read

  std::mutex mutex_;  // Guards these two.
  std::optional<KeyFile> file_;
  std::map<std::string, Bucket> buckets_;
  std::optional<Ticker> reloader_;
};

}  // namespace memshift
