// `memshift eval history`: what it costs to change the notes in front of a long history.
// docs/evaluation.md gives the method.
#pragma once

#include <span>

#include "eval/harness/summary.h"
#include "eval/sessions/session_runner.h"

namespace memshift {

// The history of each run is cut at the sample's `min_history`.
absl::StatusOr<Report> EvaluateHistory(const SessionRunOptions& options,
                                       std::span<const char* const> notes,
                                       std::span<const char* const> questions);
std::string FormatHistory(const Report& report);

}  // namespace memshift
