#include "core/session/positions.h"

#include <algorithm>
#include <optional>

namespace memshift {

int NextPosition(std::span<const TokenPlace> places) {
  return places.empty() ? 0 : static_cast<int>(places.back().position) + 1;
}

void ExtendPlaces(int end, std::span<const StaleToken> stale, std::vector<TokenPlace>& places) {
  auto old = std::ranges::lower_bound(stale, places.size(), {}, &StaleToken::token);
  int next = NextPosition(places);
  std::optional<int> shift;  // of the stale stretch at hand
  while (places.size() < end) {
    if (old == stale.end() || old->token != places.size()) {
      shift.reset();
      places.push_back({.position = static_cast<double>(next++)});
      continue;
    }
    TokenPlace& place = places.emplace_back((old++)->place);
    if (!shift) shift = next - static_cast<int>(place.position);
    place.slot = TokenPlace::kDead;
    place.stale = true;
    place.position += *shift;
    next = NextPosition(places);
  }
}

std::vector<double> PackedPositions(const std::vector<bool>& rows, int spare, int first_read) {
  const int size = rows.size();
  const int unheld = std::count(rows.begin() + first_read, rows.end(), false);
  const int whole = unheld <= spare ? unheld : spare / 2;
  const double least_step = 1.0 / (size + 1);
  const double step = std::max(least_step, 1.0 * (spare - whole) / (unheld - whole + 1));
  std::vector<double> positions(size);
  for (int token = 1, left = unheld - (first_read == 0 && !rows[0] ? 1 : 0); token < size;
       ++token) {
    const bool is_read = token >= first_read;
    const bool is_whole = rows[token] || (is_read && left-- <= whole);
    const double last = positions[token - 1];
    positions[token] = is_whole ? std::floor(last) + 1 : last + (is_read ? step : least_step);
  }
  return positions;
}

}  // namespace memshift
