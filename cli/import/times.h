#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace memshift {

struct TimeConventions {
  absl::TimeZone zone = absl::UTCTimeZone();  // of a time that names none
  std::string date_order;                     // "dmy" or "mdy", for a date such as 01/02/2024
};

struct WrittenTime {
  absl::Time time;
  bool has_zone = false;
  bool is_whole_day = false;  // It has no clock, and `time` is the day's start.
};

// A time as exports and people write it. The error goes on from the field's name.
absl::StatusOr<WrittenTime> ParseWrittenTime(const std::string& text,
                                             const TimeConventions& conventions);

}  // namespace memshift
