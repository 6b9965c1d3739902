#include "core/session/positions.h"

#include <algorithm>
#include <optional>

namespace memshift {

int NextPosition(std::span<const TokenPlace> places) {
  return places.empty() ? 0 : places.back().position + 1;
}

void ExtendPlaces(int end, std::span<const StaleToken> stale, std::vector<TokenPlace>& places) {
  auto old = std::ranges::lower_bound(stale, places.size(), {}, &StaleToken::token);
  int next = NextPosition(places);
  std::optional<int> shift;  // of the stale stretch at hand
  while (places.size() < end) {
    if (old == stale.end() || old->token != places.size()) {
      shift.reset();
      places.push_back({.position = next++});
      continue;
    }
    TokenPlace& place = places.emplace_back((old++)->place);
    if (!shift) shift = next - place.position;
    place.slot = TokenPlace::kDead;
    place.position = std::max(0, place.position + *shift);
    next = std::max(next, place.position + 1);
  }
}

std::vector<int32_t> ClosedPositions(const std::vector<bool>& rows) {
  std::vector<int32_t> positions(rows.size());
  for (size_t token = 1; token < rows.size(); ++token) {
    positions[token] = positions[token - 1] + (rows[token - 1] ? 1 : 0);
  }
  return positions;
}

void SpreadRecalled(std::span<const int32_t> recalled, std::vector<TokenPlace>& places) {
  for (size_t i = 1; i < recalled.size(); ++i) {
    if (recalled[i] != recalled[i - 1] + 1) continue;
    int32_t& position = places[recalled[i]].position;
    position =
        std::min(std::max(position, places[recalled[i - 1]].position + 1), places.back().position);
  }
}

}  // namespace memshift
