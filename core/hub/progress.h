#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace memshift::hub {

// One download's progress on stderr: a bar on a terminal, and elsewhere a line now and then.
class Progress {
 public:
  // `total` is 0 if it is unknown.
  Progress(std::string name, uint64_t done, uint64_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void Update(uint64_t done);

 private:
  using Clock = std::chrono::steady_clock;

  void Print();

  std::string name_;
  uint64_t resumed_at_;
  uint64_t done_;
  uint64_t total_;
  bool terminal_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point printed_ = started_;
};

}  // namespace memshift::hub
