#include "core/kv/admission.h"

#include <algorithm>

#include "base/status.h"

namespace memshift {

absl::StatusOr<Rows> Admission::Admit(int count, const Interrupt& interrupt,
                                      const std::function<Rows()>& prefix) {
  if (count > rows_.capacity()) {
    return ResourceExhausted(
        "the request needs KV for {} tokens, but the pool holds {}: raise --kv-pool", count,
        rows_.capacity());
  }
  std::unique_lock turn(turn_, std::defer_lock);
  while (!turn.try_lock_for(absl::ToChronoMilliseconds(kInterruptPeriod))) {
    RETURN_IF_ERROR(interrupt());
  }
  Rows rows = prefix();
  const int missing = count - rows.size();
  while (true) {
    while (rows_.available() < missing && EvictOne()) {
    }
    if (auto fresh = rows_.Allocate(missing, kInterruptPeriod)) {
      rows.Append(*std::move(fresh));
      return rows;
    }
    RETURN_IF_ERROR(interrupt());
  }
}

bool Admission::EvictOne() {
  const auto largest = std::ranges::max_element(caches_, {}, &PrefixCache::rows);
  return largest != caches_.end() && (*largest)->EvictOne();
}

}  // namespace memshift
