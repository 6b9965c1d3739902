#include "services/worker/held_turns.h"

#include "absl/time/clock.h"

namespace memshift {

std::shared_ptr<const HeldTurns::Turn> HeldTurns::Find(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? nullptr : found->second->turn;
}

void HeldTurns::Put(const Key& key, Turn turn) {
  turn.rows.SetIdle(true);
  const std::lock_guard lock(mutex_);
  const auto [place, added] = by_key_.try_emplace(key);
  if (!added) by_age_.erase(place->second);
  place->second =
      by_age_.insert(by_age_.end(), {key, std::make_shared<Turn>(std::move(turn)), absl::Now()});
}

void HeldTurns::DropWhere(const std::function<bool(const Key&)>& test) {
  const std::lock_guard lock(mutex_);
  by_age_.remove_if(
      [&](const Entry& entry) { return test(entry.key) && by_key_.erase(entry.key) > 0; });
}

Holdings HeldTurns::holdings() {
  const std::lock_guard lock(mutex_);
  Holdings rows;
  for (const Entry& entry : by_age_) rows[""] += entry.turn->rows.size();
  return rows;
}

bool HeldTurns::EvictOlderThan(absl::Time time) {
  const std::lock_guard lock(mutex_);
  if (by_age_.empty() || by_age_.front().put >= time) return false;
  by_key_.erase(by_age_.front().key);
  by_age_.pop_front();
  return true;
}

void HeldTurns::DropExpired() {
  while (EvictOlderThan(absl::Now() - ttl_)) {
  }
}

}  // namespace memshift
