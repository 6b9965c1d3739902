// `memshift eval sessions`. docs/evaluation.md gives the method.
#pragma once

#include "eval/harness/report_page.h"
#include "eval/sessions/session_runner.h"

namespace memshift {

struct SessionsOptions {
  SessionRunOptions runner;
  std::vector<std::string> methods;  // retention rules, or "full"; empty for all
  std::string out = "memshift-eval";
};

absl::StatusOr<Report> EvaluateSessions(const SessionsOptions& options);
ReportPage SessionsPage(const Report& report);

}  // namespace memshift
