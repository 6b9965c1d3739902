#include "core/hub/progress.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "fmt/core.h"

namespace memshift::hub {
namespace {

constexpr int kBarWidth = 20;
constexpr std::chrono::milliseconds kBarInterval(100);
constexpr std::chrono::milliseconds kLineInterval(5000);

std::string Bytes(double count) {
  if (count >= 1e9) return fmt::format("{:.2f} GB", count / 1e9);
  if (count >= 1e6) return fmt::format("{:.0f} MB", count / 1e6);
  return fmt::format("{:.1f} kB", count / 1e3);
}

}  // namespace

Progress::Progress(std::string name, uint64_t done, uint64_t total)
    : name_(std::move(name)),
      resumed_at_(done),
      done_(done),
      total_(total),
      terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  Print();
  if (terminal_) std::fputc('\n', stderr);
}

void Progress::Update(uint64_t done) {
  done_ = done;
  resumed_at_ = std::min(resumed_at_, done);
  if (Clock::now() - printed_ >= (terminal_ ? kBarInterval : kLineInterval)) Print();
}

void Progress::Print() {
  printed_ = Clock::now();
  const double seconds = std::max(std::chrono::duration<double>(printed_ - started_).count(), 1e-3);
  const std::string rate = Bytes((done_ - resumed_at_) / seconds) + "/s";
  const std::string amount =
      total_ == 0 ? Bytes(done_) : fmt::format("{}% of {}", 100 * done_ / total_, Bytes(total_));
  const std::string bar(total_ == 0 ? 0 : kBarWidth * std::min(done_, total_) / total_, '#');
  const std::string line =
      terminal_ ? fmt::format("\r{:<23} [{:<{}}] {}, {}\x1b[K", name_, bar, kBarWidth, amount, rate)
                : fmt::format("downloading {}: {}, {}\n", name_, amount, rate);
  std::fputs(line.c_str(), stderr);
}

}  // namespace memshift::hub
