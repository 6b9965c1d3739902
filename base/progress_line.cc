#include "base/progress_line.h"

#include <unistd.h>

#include "fmt/core.h"

namespace memshift {

ProgressLine::ProgressLine(std::string title, std::function<std::string(double)> spell, double done,
                           double total)
    : title_(std::move(title)),
      spell_(std::move(spell)),
      resumed_at_(done),
      total_(total),
      terminal_(isatty(STDERR_FILENO)) {}

ProgressLine::ProgressLine(const std::string& unit, int done, int total)
    : ProgressLine(unit + ": ", [](int count) { return std::to_string(count); }, done, total) {
  if (done > 0) fmt::print(stderr, "Resuming after {} {}\n", done, unit);
  Update(done);
}

ProgressLine::~ProgressLine() {
  if (terminal_) std::fputs("\r\033[K", stderr);
}

void ProgressLine::Update(double done) {
  const absl::Time now = absl::Now();
  if (now - printed_ < absl::Seconds(terminal_ ? 0.1 : 10) && done != total_) return;
  printed_ = now;
  std::string line = title_ + spell_(done) + (total_ > 0 ? " of " + spell_(total_) : "");
  if (done >= resumed_at_ + 1 && done < total_ && now - started_ > absl::Seconds(1)) {
    const absl::Duration left = (now - started_) * ((total_ - done) / (done - resumed_at_));
    line += ", about " + absl::FormatDuration(absl::Ceil(left, absl::Seconds(10))) + " left";
  }
  std::fputs((terminal_ ? "\r\033[K" + line : line + "\n").c_str(), stderr);
}

}  // namespace memshift
