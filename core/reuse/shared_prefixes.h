#pragma once

#include <set>
#include <string>

#include "base/cache.h"
#include "base/mutex.h"

namespace memshift {

inline constexpr int kDefaultShareAfter = 3;

// Which whole messages at the start of a prompt are nobody's own. How fast a prompt is computed
// tells its sender whether it was cached, so only these are cached across users. It keeps hashes,
// and no text. Threads may share one.
class SharedPrefixes {
 public:
  // A prefix is shared once so many users have sent it. With 0, only a declared one is.
  explicit SharedPrefixes(int share_after) : share_after_(share_after) {}

  // Counts this user as a sender of the prefix with this hash, and tells whether it is shared.
  bool Send(const std::string& tenant, const std::string& prefix, uint64_t user, bool is_declared) {
    const MutexLock lock(mutex_);
    const auto entry = by_hash_.Insert(tenant, prefix, std::make_shared<Prefix>(), 1);
    Prefix& known = *entry;
    if (!known.is_shared && share_after_ > 0) known.senders.insert(user);
    known.is_shared |= is_declared || (share_after_ > 0 && known.senders.size() >= share_after_);
    return known.is_shared;
  }

 private:
  static constexpr int kMostPrefixes = 1 << 16;

  struct Prefix {
    std::set<uint64_t> senders;  // until it is shared
    bool is_shared = false;
  };

  const size_t share_after_;

  Mutex mutex_;  // Guards each Prefix.
  Cache<Prefix> by_hash_{kMostPrefixes};
};

}  // namespace memshift
