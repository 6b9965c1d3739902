#include "cli/byte_size.h"

#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/status.h"

namespace memshift {

absl::StatusOr<int64_t> ParseByteSize(const std::string& text) {
  const std::string lower = absl::AsciiStrToLower(text);
  absl::string_view number = absl::StripAsciiWhitespace(lower);
  absl::ConsumeSuffix(&number, "b");
  const bool binary = absl::ConsumeSuffix(&number, "i");
  // The position of no unit, npos, wraps to the power 0.
  const size_t power = number.empty() ? 0 : absl::string_view("kmgt").find(number.back()) + 1;
  if (power > 0) number.remove_suffix(1);

  double value = 0;
  if (absl::SimpleAtod(number, &value) && (power > 0 || !binary)) {
    value *= std::pow(binary ? 1024 : 1000, power);
    if (value >= 0 && value < 0x1p60) return std::llround(value);
  }
  return InvalidArgument("'{}' is not a size, such as 512MiB or 2GB", text);
}

std::string FormatByteSize(int64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes != 0 && bytes % 1024 == 0 && unit + 1 < kUnits.size(); ++unit) bytes /= 1024;
  return fmt::format("{}{}", bytes, kUnits[unit]);
}

}  // namespace memshift
