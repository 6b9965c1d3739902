// `memshift eval sessions`. docs/evaluation.md gives the method.
#pragma once

#include "bench/quality/report_page.h"
#include "bench/quality/session_rig.h"

namespace memshift {

struct SessionsOptions {
  RigOptions rig;
  std::vector<std::string> methods;  // retention rules, or "full"; empty for all
  std::string out = "memshift-eval";
};

absl::StatusOr<Report> EvaluateSessions(const SessionsOptions& options);
ReportPage SessionsPage(const Report& report);

}  // namespace memshift
