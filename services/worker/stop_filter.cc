#include "services/worker/stop_filter.h"

#include <algorithm>

namespace memshift {

std::string StopFilter::Push(std::string_view text) {
  if (stopped()) return "";
  held_ += text;
  size_t end = std::string::npos;
  for (const std::string& stop : stops_) {
    if (const size_t at = held_.find(stop); at < end) {
      end = at;
      stopped_at_ = stop;
    }
  }
  if (stopped()) return Flush().substr(0, end);

  const auto may_stop_at = [&](size_t start) {
    return std::ranges::any_of(stops_, [&](const std::string& stop) {
      return stop.starts_with(std::string_view(held_).substr(start));
    });
  };
  for (end = 0; end < held_.size() && !may_stop_at(end);) ++end;
  std::string shown = held_.substr(0, end);
  held_.erase(0, end);
  return shown;
}

}  // namespace memshift
