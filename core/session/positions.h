// Where a session's tokens stand. Dropping one moves nothing, so positions only grow, until the
// model's context is used up and the gaps are closed.
#pragma once

#include <span>
#include <vector>

#include "core/session/carry_over.h"

namespace memshift {

int NextPosition(std::span<const TokenPlace> places);

// Adds dead places up to token `end`. Stale tokens keep their distances and their pages.
void ExtendPlaces(int end, std::span<const StaleToken> stale, std::vector<TokenPlace>& places);

// The position of each token once those in `rows` stand side by side. The others then take no
// room, so a span that is recalled later overlaps what follows it.
std::vector<int32_t> ClosedPositions(const std::vector<bool>& rows);

// Gives rising positions to recalled neighbours that lost theirs when gaps were closed.
void SpreadRecalled(std::span<const int32_t> recalled, std::vector<TokenPlace>& places);

}  // namespace memshift
