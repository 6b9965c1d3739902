// `memshift doctor --model`. docs/judge/measuring.md gives the method.
#pragma once

#include "eval/harness/summary.h"

namespace memshift {

struct SuitabilityOptions {
  RuntimeOptions runtime;
  double max_kl = 0.05;
  double seconds = 45;
  Variant base;
  TrialOptions trial;
};

// Asks the questions of `eval values` that have 10 notes, at several ratios, until the time is
// used.
absl::StatusOr<Report> CheckSuitability(const SuitabilityOptions& options);

// The result of CheckSuitability as a table and a verdict.
std::string FormatSuitability(const Report& report);

}  // namespace memshift
