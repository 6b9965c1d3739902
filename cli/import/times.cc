#include "cli/import/times.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"

namespace memshift {
namespace {

constexpr const char* kPlainDates[] = {"%E4Y-%m-%d", "%E4Y/%m/%d", "%E4Y.%m.%d", "%d.%m.%E4Y",
                                       "%d %b %E4Y", "%b %d %E4Y", "%d-%b-%E4Y"};
constexpr const char* kDayFirst[] = {"%d/%m/%E4Y", "%d-%m-%E4Y"};
constexpr const char* kMonthFirst[] = {"%m/%d/%E4Y", "%m-%d-%E4Y"};
constexpr const char* kClocks[] = {"%H:%M:%E*S", "%H:%M", "%I:%M:%S %p", "%I:%M %p"};

std::optional<WrittenTime> TryDates(const std::string& text, std::span<const char* const> dates,
                                    absl::TimeZone zone) {
  absl::Time time;
  const auto fits = [&](const std::string& format) {
    return absl::ParseTime(format, text, zone, &time, nullptr);
  };
  for (const char* date : dates) {
    if (fits(date)) return WrittenTime{.time = time, .is_whole_day = true};
    for (const char* clock : kClocks) {
      for (const std::string& format :
           {fmt::format("{}%ET{}", date, clock), fmt::format("{} {}", date, clock),
            fmt::format("{} on {}", clock, date)}) {
        if (fits(format + " %Ez")) return WrittenTime{time, true};
        if (fits(format)) return WrittenTime{time};
      }
    }
  }
  return std::nullopt;
}

// 20260301 with its hours, minutes and seconds or without, or else Unix seconds or milliseconds.
std::optional<WrittenTime> TryDigits(std::string text, absl::TimeZone zone) {
  double number = 0;
  const size_t digits = std::min(text.find('.'), text.size());
  if (!absl::SimpleAtod(text, &number)) return std::nullopt;
  if (digits == 9 || digits == 10 || digits == 13) {
    return WrittenTime{absl::FromUnixMicros(std::llround(number * (digits == 13 ? 1e3 : 1e6))),
                       true};
  }
  if (digits != text.size() || (digits != 8 && digits != 12 && digits != 14)) return std::nullopt;
  text.resize(14, '0');
  for (const auto& [at, mark] : {std::pair{12, ":"}, {10, ":"}, {8, " "}, {6, "-"}, {4, "-"}}) {
    text.insert(at, mark);
  }
  return TryDates(digits == 8 ? text.substr(0, 10) : text, std::span(kPlainDates).first(1), zone);
}

}  // namespace

absl::StatusOr<WrittenTime> ParseWrittenTime(const std::string& written,
                                             const TimeConventions& conventions) {
  constexpr size_t kLongestTime = 64;
  const std::string text =
      absl::StrReplaceAll(absl::StripAsciiWhitespace(written),
                          {{", ", " "}, {" UTC", "Z"}, {" GMT", "Z"}, {" at ", " "}});
  absl::Status unknown = InvalidArgument("is not a time, such as 2024-11-03T08:30:00Z");
  // The library also reads "infinite-future", which has no digit.
  if (text.size() > kLongestTime || std::ranges::none_of(text, absl::ascii_isdigit)) return unknown;
  if (text.find_first_not_of("0123456789.") == text.npos) {
    if (const auto time = TryDigits(text, conventions.zone)) return *time;
  }
  if (const auto time = TryDates(text, kPlainDates, conventions.zone)) return *time;
  const auto day_first = TryDates(text, kDayFirst, conventions.zone);
  const auto month_first = TryDates(text, kMonthFirst, conventions.zone);
  if (conventions.date_order.empty() && day_first && month_first &&
      day_first->time != month_first->time) {
    return InvalidArgument("is {}, which may have its day or its month first; pass --date-order",
                           text);
  }
  if (day_first && conventions.date_order != "mdy") return *day_first;
  if (month_first && conventions.date_order != "dmy") return *month_first;
  return unknown;
}

}  // namespace memshift
