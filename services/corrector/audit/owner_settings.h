#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "base/mutex.h"

namespace memshift {

// From the fastest to the safest.
enum class GuardSetting { kNormal, kCautious, kExact };

std::string SettingName(GuardSetting setting);

// The owners whose audited answers have changed, and the setting that each has been moved to.
// Threads may share one.
class OwnerSettings {
 public:
  using Owner = std::pair<std::string, std::string>;  // a tenant and a user

  // After a changed answer, all of an owner's next requests are audited: up to this many.
  static constexpr int kWatchedAudits = 8;
  static constexpr int kChangesToMove = 3;  // among those and the first
  static constexpr absl::Duration kTerm = absl::Hours(1);

  GuardSetting Find(const Owner& owner, absl::Time now) const;
  bool IsWatched(const Owner& owner, absl::Time now) const;

  // `served` is the setting of the audited request. Returns the owner's new one, if it has moved.
  std::optional<GuardSetting> Record(const Owner& owner, GuardSetting served, bool changed,
                                     absl::Time now);

  void Forget(const std::function<bool(const Owner&)>& concerned);

 private:
  struct Standing {
    GuardSetting setting = GuardSetting::kNormal;
    int audits_left = 0;
    int changes = 0;
    absl::Time end;  // a term after the last changed answer
  };

  mutable Mutex mutex_;
  std::map<Owner, Standing> standings_ GUARDED_BY(mutex_);
};

}  // namespace memshift
