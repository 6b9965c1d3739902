#include "core/kv/row_allocator.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace memshift {

Rows& Rows::operator=(Rows&& other) noexcept {
  Truncate(0);
  allocator_ = other.allocator_;
  idle_ = other.idle_;
  slots_.swap(other.slots_);
  return *this;
}

Rows Rows::Share(int first, int count) const {
  MEMSHIFT_CHECK(first >= 0 && count >= 0 && first + count <= size());
  return Share(slots().subspan(first, count));
}

Rows Rows::Share(std::span<const int32_t> slots) const {
  Rows shared;
  shared.allocator_ = allocator_;
  shared.slots_.assign(slots.begin(), slots.end());
  if (!slots.empty()) allocator_->Change(slots, {1, 1});
  return shared;
}

Rows Rows::Without(std::span<const int32_t> entries) const {
  std::vector<int32_t> kept;
  auto gap = entries.begin();
  for (int32_t entry = 0; entry < size(); ++entry) {
    if (gap != entries.end() && *gap == entry) {
      ++gap;
    } else {
      kept.push_back(slots_[entry]);
    }
  }
  return Share(kept);
}

void Rows::Spread(std::span<const int32_t> entries) {
  const std::vector<int32_t> before = slots_;
  auto kept = before.begin();
  auto added = before.end() - entries.size();
  auto gap = entries.begin();
  for (int32_t entry = 0; entry < size(); ++entry) {
    const bool is_gap = gap != entries.end() && *gap == entry;
    slots_[entry] = is_gap ? *added++ : *kept++;
    gap += is_gap ? 1 : 0;
  }
}

void Rows::Append(Rows other) {
  if (other.slots_.empty()) return;
  MEMSHIFT_CHECK(slots_.empty() || allocator_ == other.allocator_);
  allocator_ = other.allocator_;
  other.SetIdle(idle_);
  slots_.insert(slots_.end(), other.slots_.begin(), other.slots_.end());
  other.slots_.clear();
}

void Rows::Truncate(int count) {
  if (count >= size()) return;
  allocator_->Change(slots().subspan(count), {-1, idle_ ? 0 : -1});
  slots_.resize(count);
}

void Rows::SetIdle(bool idle) {
  if (std::exchange(idle_, idle) != idle && !slots_.empty())
    allocator_->Change(slots_, {0, idle ? -1 : 1});
}

int RowAllocator::busy() const {
  int rows = 0;
  for (const auto& [tenant, own] : busy_by_tenant()) rows += own;
  return rows;
}

Holdings RowAllocator::busy_by_tenant() const {
  const MutexLock lock(mutex_);
  return busy_;
}

int RowAllocator::available() const {
  const MutexLock lock(mutex_);
  return AvailableLocked();
}

std::optional<Rows> RowAllocator::Allocate(int count, const std::string& tenant,
                                           absl::Duration patience) {
  Rows rows;
  rows.allocator_ = this;
  {
    const auto enough = [&]() REQUIRES(mutex_) { return AvailableLocked() >= count; };
    const MutexLock lock(mutex_);
    if (!mutex_.Await(enough, patience)) return std::nullopt;
    const size_t reused = std::min<size_t>(count, freed_.size());
    rows.slots_.assign(freed_.end() - reused, freed_.end());
    freed_.resize(freed_.size() - reused);
    const Holders one{1, 1, &(busy_[tenant] += count)};
    for (const int32_t slot : rows.slots_) holders_[slot] = one;
    while (rows.size() < count) {
      rows.slots_.push_back(holders_.size());
      holders_.push_back(one);
    }
  }
  // Attention and copies then walk memory forwards.
  std::ranges::sort(rows.slots_);
  return rows;
}

void RowAllocator::Change(std::span<const int32_t> slots, Holders change) {
  const MutexLock lock(mutex_);
  for (const int32_t slot : slots) {
    Holders& holders = holders_[slot];
    *holders.tenants_busy += (holders.busy + change.busy > 0 ? 1 : 0) - (holders.busy > 0 ? 1 : 0);
    holders.all += change.all;
    holders.busy += change.busy;
    if (holders.all == 0) freed_.push_back(slot);
  }
}

}  // namespace memshift
