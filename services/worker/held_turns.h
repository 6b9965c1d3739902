#pragma once

#include <array>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/fair_lru.h"
#include "base/ticker.h"
#include "core/kv/row_allocator.h"

namespace memshift {

// The prompt rows of sessions' last turns, so that the next turn is sent only what is new. They are
// used only if the corrector names their version, so nothing that it has withdrawn is ever served.
// Threads may share one.
class HeldTurns {
 public:
  using Key = std::array<std::string, 3>;  // the tenant, the user and the session

  struct Turn {
    std::string version;
    std::vector<int32_t> tokens;  // of the prompt, rising
    Rows rows;                    // of each
  };

  explicit HeldTurns(absl::Duration ttl) : ttl_(ttl) {}

  // Null if there is none.
  std::shared_ptr<const Turn> Find(const Key& key);
  void Put(const Key& key, Turn turn);
  void DropWhere(const std::function<bool(const Key&)>& test);
  // All under no tenant, since losing a turn costs only its transfer.
  Holdings holdings();
  // Drops the oldest. False if there is none.
  bool EvictOne() { return EvictOlderThan(absl::InfiniteFuture()); }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<const Turn> turn;
    absl::Time put;
  };

  bool EvictOlderThan(absl::Time time);
  void DropExpired();

  const absl::Duration ttl_;
  std::mutex mutex_;  // Guards these two.
  std::list<Entry> by_age_;
  std::map<Key, std::list<Entry>::iterator> by_key_;
  Ticker ticker_{absl::Seconds(1), [this] { DropExpired(); }};
};

}  // namespace memshift
