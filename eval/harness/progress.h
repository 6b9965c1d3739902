#pragma once

#include <string>

#include "absl/time/clock.h"

namespace memshift {

// A trial's progress on stderr: one line that is rewritten on a terminal, and elsewhere a line now
// and then.
class TrialProgress {
 public:
  // `unit` is a plural, such as "questions".
  TrialProgress(std::string unit, int done, int total);
  TrialProgress(const TrialProgress&) = delete;
  ~TrialProgress();

  void Update(double done);

 private:
  const std::string unit_;
  const int resumed_at_;
  const int total_;
  const bool terminal_;
  const absl::Time started_ = absl::Now();
  absl::Time printed_ = absl::InfinitePast();
};

}  // namespace memshift
