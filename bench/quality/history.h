// `memshift eval history`: what it costs to change the notes in front of a long history.
// docs/evaluation.md gives the method.
#pragma once

#include <span>

#include "bench/quality/session_rig.h"
#include "bench/quality/summary.h"

namespace memshift {

// The history of each run is cut at the sample's `min_history`.
absl::StatusOr<Report> EvaluateHistory(const RigOptions& options,
                                       std::span<const char* const> notes,
                                       std::span<const char* const> questions);
std::string FormatHistory(const Report& report);

}  // namespace memshift
