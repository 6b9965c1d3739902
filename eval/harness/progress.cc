#include "eval/harness/progress.h"

#include <unistd.h>

#include "fmt/core.h"

namespace memshift {

TrialProgress::TrialProgress(std::string unit, int done, int total)
    : unit_(std::move(unit)), resumed_at_(done), total_(total), terminal_(isatty(STDERR_FILENO)) {
  if (done > 0) fmt::print(stderr, "Resuming after {} {}\n", done, unit_);
  Update(done);
}

TrialProgress::~TrialProgress() {
  if (terminal_) std::fputs("\r\033[K", stderr);
}

void TrialProgress::Update(double done) {
  const absl::Time now = absl::Now();
  if (!terminal_ && now - printed_ < absl::Seconds(10) && done < total_) return;
  printed_ = now;
  std::string line = fmt::format("{} of {} {}", static_cast<int>(done), total_, unit_);
  if (done >= resumed_at_ + 1 && done < total_) {
    const absl::Duration left = (now - started_) * ((total_ - done) / (done - resumed_at_));
    line += ", about " + absl::FormatDuration(absl::Ceil(left, absl::Seconds(10))) + " left";
  }
  std::fputs((terminal_ ? "\r\033[K" + line : line + "\n").c_str(), stderr);
}

}  // namespace memshift
