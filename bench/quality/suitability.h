// `memshift doctor --model`. docs/evaluation.md gives the method.
#pragma once

#include <span>

#include "bench/quality/summary.h"

namespace memshift {

struct SuitabilityOptions {
  RuntimeOptions runtime;
  double max_kl = 0.05;
  double seconds = 45;
  Variant base;
  TrialOptions trial{.generate = false};
};

// Asks the questions of the notes, in seeded orders, at several ratios, until the time is used.
absl::StatusOr<Report> CheckSuitability(const SuitabilityOptions& options,
                                        std::span<const char* const> notes,
                                        std::span<const char* const> questions);

// The result of CheckSuitability as a table and a verdict.
std::string FormatSuitability(const Report& report);

}  // namespace memshift
