#include "services/corrector/audit/owner_settings.h"

namespace memshift {

std::string SettingName(GuardSetting setting) {
  constexpr const char* kNames[] = {"normal", "cautious", "exact"};
  return kNames[static_cast<int>(setting)];
}

GuardSetting OwnerSettings::Find(const Owner& owner, absl::Time now) const {
  const MutexLock lock(mutex_);
  const auto found = standings_.find(owner);
  return found != standings_.end() && now < found->second.end ? found->second.setting
                                                              : GuardSetting::kNormal;
}

bool OwnerSettings::IsWatched(const Owner& owner, absl::Time now) const {
  const MutexLock lock(mutex_);
  const auto found = standings_.find(owner);
  return found != standings_.end() && now < found->second.end && found->second.audits_left > 0;
}

std::optional<GuardSetting> OwnerSettings::Record(const Owner& owner, GuardSetting served,
                                                  bool changed, absl::Time now) {
  const MutexLock lock(mutex_);
  // An audit takes a full prefill, so a term holds few enough for a scan.
  std::erase_if(standings_, [&](const auto& entry) { return entry.second.end <= now; });
  if (!changed && !standings_.contains(owner)) return std::nullopt;
  Standing& standing = standings_[owner];
  if (served < standing.setting) return std::nullopt;  // It says nothing of the present one.
  if (standing.audits_left > 0) {
    --standing.audits_left;
  } else if (changed) {
    standing.audits_left = kWatchedAudits;
    standing.changes = 0;
  }
  if (!changed) return std::nullopt;
  standing.end = now + kTerm;
  if (++standing.changes < kChangesToMove) return std::nullopt;
  standing.audits_left = 0;
  standing.setting =
      served == GuardSetting::kNormal ? GuardSetting::kCautious : GuardSetting::kExact;
  return standing.setting;
}

void OwnerSettings::Forget(const std::function<bool(const Owner&)>& concerned) {
  const MutexLock lock(mutex_);
  std::erase_if(standings_, [&](const auto& entry) { return concerned(entry.first); });
}

}  // namespace memshift
