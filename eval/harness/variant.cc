#include "eval/harness/variant.h"

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace memshift {

PrefillOptions Variant::Options() const {
  if (reordered) return {.mode = Mode::kFull};
  if (method == nullptr) return {.default_ratio = ratio};
  return {.method = method, .ratio = ratio};
}

absl::StatusOr<Variant> ParseVariant(const std::string& name, Variant base) {
  base.name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(name));
  const std::vector<std::string> parts = absl::StrSplit(base.name, '@');
  base.reordered = base.name == "reordered";
  if (!base.reordered) {
    ASSIGN_OR_RETURN(base.method, FindMethod(parts[0]));
  }
  for (const std::string& part : std::span(parts).subspan(1)) {
    if (part == "none" || part == "default") {
      base.context = part;
    } else if (const auto codec = FindCodec(part); codec.ok()) {
      base.codec = *codec;
    } else if (double ratio = 0; absl::SimpleAtod(part, &ratio) && ratio >= 0 && ratio <= 1) {
      base.ratio = ratio;
    } else {
      return InvalidArgument(
          "\"{:.64}\": after @ comes a ratio from 0 to 1, a codec, none or default", name);
    }
  }
  return base;
}

}  // namespace memshift
