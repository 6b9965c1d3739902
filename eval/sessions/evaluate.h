// `memshift eval sessions`. docs/judge/measuring.md gives the method.
#pragma once

#include <span>
#include "eval/harness/report_page.h"
#include "eval/harness/summary.h"
#include "eval/sessions/session_runner.h"

namespace memshift {

struct SessionsOptions {
  SessionRunOptions runner;
  std::vector<std::string> methods;  // retention rules, or "full"; empty for all
  std::string out = "memshift-eval";
};

absl::StatusOr<Report> EvaluateSessions(const SessionsOptions& options);
ReportPage SessionsPage(const Report& report);

// `memshift eval history`: what it costs to change the notes in front of a long history.
// docs/judge/measuring.md gives the method.
// The history of each run is cut at the sample's `min_history`.
absl::StatusOr<Report> EvaluateHistory(const SessionRunOptions& options,
                                       std::span<const char* const> notes,
                                       std::span<const char* const> questions);
std::string FormatHistory(const Report& report);

}  // namespace memshift
