#include "core/schedule/slice.h"

#include <algorithm>

namespace memshift {
namespace {

size_t ComputedBefore(const Sequence& whole, int entry) {
  return std::ranges::lower_bound(whole.computed, entry, {}, &ComputedToken::entry) -
         whole.computed.begin();
}

// The chunks are loaded with the first token that can see one of them.
bool LoadsChunks(const Sequence& whole, size_t first, size_t end) {
  if (whole.reused.empty()) return false;
  const size_t seer = ComputedBefore(whole, whole.reused.front().first_entry);
  return first <= seer && seer < end;
}

StateUse SliceOfState(const StateUse& whole, size_t first, size_t end, bool is_last) {
  const auto carried = whole.writes.back().slots;
  StateUse slice{first == 0 ? whole.from : carried};
  for (const auto& [after, slots] : std::span(whole.writes).first(whole.writes.size() - 1)) {
    if (after >= first && (after < end || is_last)) slice.writes.push_back({after - first, slots});
  }
  slice.writes.push_back({(is_last ? whole.writes.back().after : end) - first, carried});
  return slice;
}

}  // namespace

size_t SliceEnd(const Sequence& whole, size_t first, size_t budget) {
  const size_t size = whole.computed.size();
  const size_t slices = (size - first + budget - 1) / budget;
  size_t end = first + (size - first + slices - 1) / slices;
  if (LoadsChunks(whole, first, end)) {
    const ReusedChunk& last = whole.reused.back();
    end = std::max(end, ComputedBefore(whole, last.first_entry + last.chunk->tokens()));
  }
  const size_t results = std::max(whole.logit_rows, whole.watch.rows);
  return size - end < results || whole.capture != nullptr ? size : end;
}

Sequence Slice(const Sequence& whole, size_t first, size_t end) {
  const bool is_last = end == whole.computed.size();
  Sequence slice{.slots = whole.slots,
                 .computed = {whole.computed.begin() + first, whole.computed.begin() + end},
                 .logit_rows = is_last ? whole.logit_rows : 0,
                 .true_positions = whole.true_positions,
                 .watch = is_last ? whole.watch : Watch{},
                 .paged = whole.paged,
                 .scans = whole.scans};
  if (!whole.state.writes.empty()) slice.state = SliceOfState(whole.state, first, end, is_last);
  if (LoadsChunks(whole, first, end)) {
    slice.reused = whole.reused;
    slice.regressions = whole.regressions;
  }
  return slice;
}

}  // namespace memshift
