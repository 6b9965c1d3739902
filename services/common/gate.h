#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/mutex.h"
#include "base/ticker.h"
#include "services/common/caller.h"
#include "services/common/key_file.h"

namespace memshift {

// What a caller has shown.
struct Claim {
  std::string authorization;  // "Bearer KEY"
  std::string tenant;         // if it names one
  bool has_certificate = false;
};

// Decides who may call a process, as which tenant, and how often. Threads may share one.
class Gate {
 public:
  // Lets everyone in as the one tenant.
  Gate() = default;
  // Reads the file again whenever it changes. An empty path means no keys.
  static absl::StatusOr<std::unique_ptr<Gate>> Open(const std::string& path,
                                                    bool services_need_certificates);

  absl::StatusOr<Caller> Admit(const Claim& claim, Access needed);

 private:
  struct Bucket {
    double requests = 0;
    absl::Time filled = absl::UnixEpoch();
  };

  absl::StatusOr<KeyOwner> Identify(const Claim& claim, Access needed) const REQUIRES(mutex_);
  absl::Status TakeRequest(const std::string& tenant, double per_second) REQUIRES(mutex_);
  absl::Status Load(const std::string& path);

  bool services_need_certificates_ = false;
  std::optional<std::string> text_;  // of the file, as it was last read

  Mutex mutex_;
  std::optional<KeyFile> file_ GUARDED_BY(mutex_);
  std::map<std::string, Bucket> buckets_ GUARDED_BY(mutex_);
  std::optional<Ticker> reloader_;
};

}  // namespace memshift
