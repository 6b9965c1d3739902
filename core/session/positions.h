// Where a session's tokens stand. Dropping one moves nothing, so positions only grow, until the
// model's context is used up and they are given out anew. They always rise from token to token.
#pragma once

#include <span>
#include <vector>

#include "core/session/carry_over.h"

namespace memshift {

int NextPosition(std::span<const TokenPlace> places);

// Adds dead places up to token `end`. Stale tokens keep their distances and their pages.
void ExtendPlaces(int end, std::span<const StaleToken> stale, std::vector<TokenPlace>& places);

// A position for each token, none past the number of `rows` plus `spare`. The tokens in `rows` get
// whole numbers. So do the latest others, in half of the spare positions. The rest, back to token
// `first_read`, stand at even fractions in the other half, and earlier ones take next to no room.
std::vector<double> PackedPositions(const std::vector<bool>& rows, int spare, int first_read);

}  // namespace memshift
