#include "core/reuse/shared_prefixes.h"

namespace memshift {

bool SharedPrefixes::Send(const std::string& tenant, const std::string& prefix, uint64_t user,
                          bool is_declared) {
  const MutexLock lock(mutex_);
  const auto entry = by_hash_.Insert(tenant, prefix, std::make_shared<Prefix>(), 1);
  Prefix& known = *entry;
  if (!known.is_shared && share_after_ > 0) known.senders.insert(user);
  known.is_shared |= is_declared || (share_after_ > 0 && known.senders.size() >= share_after_);
  return known.is_shared;
}

}  // namespace memshift
