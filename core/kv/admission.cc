#include "core/kv/admission.h"

#include <algorithm>

#include "base/status.h"

namespace memshift {

absl::StatusOr<Rows> Admission::Admit(int count, const Interrupt& interrupt,
                                      const std::function<Rows()>& prefix) {
  RETURN_IF_ERROR(CheckFits(count));
  return Admit(interrupt, [&] { return Claim{prefix(), count}; });
}

absl::Status Admission::CheckFits(int count) const {
  if (count <= rows_.capacity()) return absl::OkStatus();
  return ResourceExhausted(
      "the request needs KV for {} tokens, but the pool holds {}: raise --kv-pool", count,
      rows_.capacity());
}

absl::StatusOr<Rows> Admission::Admit(const Interrupt& interrupt,
                                      const std::function<Claim()>& claim) {
  std::unique_lock turn(turn_, std::defer_lock);
  while (!turn.try_lock_for(absl::ToChronoMilliseconds(kInterruptPeriod))) {
    RETURN_IF_ERROR(interrupt());
  }
  Claim claimed = claim();
  RETURN_IF_ERROR(CheckFits(claimed.count));
  Rows rows = std::move(claimed.held);
  const int missing = claimed.count - rows.size();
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
  const auto largest =
      std::ranges::max_element(caches_, {}, [](const Cache& cache) { return cache.rows(); });
  return (largest != caches_.end() && largest->evict_one()) || (last_resort_ && last_resort_());
}

}  // namespace memshift
