#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace memshift {

// Ends a stream of text before its first stop string, holding back what might begin one.
class StopFilter {
 public:
  // No stop string is empty.
  explicit StopFilter(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // The text that can be shown now.
  std::string Push(std::string_view text);
  // What was held back.
  std::string Flush() { return std::exchange(held_, ""); }

  bool stopped() const { return !stopped_at_.empty(); }
  const std::string& stopped_at() const { return stopped_at_; }  // the stop string

 private:
  const std::vector<std::string> stops_;
  std::string held_;
  std::string stopped_at_;
};

}  // namespace memshift
