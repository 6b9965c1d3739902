#include "core/reuse/shared_prefixes.h"

namespace memshift {
namespace {

constexpr int64_t kMostPrefixes = 1 << 16;

}  // namespace

bool SharedPrefixes::Send(const std::string& tenant, const std::string& prefix, uint64_t user,
                          bool is_declared) {
  const std::lock_guard lock(mutex_);
  if (by_age_.size() == kMostPrefixes) {
    const auto oldest = by_age_.NextToGo();
    by_hash_.erase(oldest->value.hash);
    by_age_.Remove(oldest);
  }
  const auto [found, added] = by_hash_.try_emplace(prefix);
  if (added) found->second = by_age_.Add(tenant, {prefix}, 1);
  by_age_.Touch(found->second);
  Prefix& known = found->second->value;
  if (!known.is_shared && share_after_ > 0) known.senders.insert(user);
  known.is_shared |= is_declared || (share_after_ > 0 && known.senders.size() >= share_after_);
  return known.is_shared;
}

}  // namespace memshift
