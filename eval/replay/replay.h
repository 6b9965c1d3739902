// `memshift eval replay`. docs/judge/measuring.md gives the method.
#pragma once

#include "eval/harness/summary.h"

namespace memshift {

struct ReplayOptions {
  RuntimeOptions runtime;
  std::string file;
  std::string server;  // the store that has the notes which the log names by id alone
  std::optional<int> limit;
  int max_tokens = 128;
  Variant variant;
  TrialOptions trial{.keeps_repaired = true};
};

absl::StatusOr<Report> Replay(const ReplayOptions& options);

// The result of Replay as a table.
std::string FormatReplay(const Report& report);

}  // namespace memshift
