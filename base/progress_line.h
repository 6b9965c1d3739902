#pragma once

#include <functional>
#include <string>

#include "absl/time/clock.h"

namespace memshift {

// Progress on stderr: one line that is rewritten on a terminal, and elsewhere a line now and then.
class ProgressLine {
 public:
  // `total` is 0 if it is unknown.
  ProgressLine(std::string title, std::function<std::string(double)> spell, double done,
               double total);
  // `unit` is a plural, such as "questions".
  ProgressLine(const std::string& unit, int done, int total);
  ProgressLine(const ProgressLine&) = delete;
  ~ProgressLine();

  void Update(double done);

 private:
  const std::string title_;
  const std::function<std::string(double)> spell_;
  const double resumed_at_;
  const double total_;
  const bool terminal_;
  const absl::Time started_ = absl::Now();
  absl::Time printed_ = absl::InfinitePast();
};

}  // namespace memshift
