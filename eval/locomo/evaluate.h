// `memshift eval locomo`. docs/judge/answers.md gives the method.
#pragma once

#include "eval/harness/report_page.h"
#include "eval/locomo/cases.h"

namespace memshift {

struct LocomoOptions {
  RuntimeOptions runtime;
  LocomoSample sample;
  std::vector<std::string> methods;  // as ParseVariant takes them, or "full"; empty for all
  Variant base;
  TrialOptions trial;
  std::string out = "memshift-eval";  // the folder of the journal and the reports
};

absl::StatusOr<Report> EvaluateLocomo(const LocomoOptions& options);
ReportPage LocomoPage(const Report& report);

}  // namespace memshift
