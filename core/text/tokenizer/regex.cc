#include "core/text/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "base/status.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

std::string Describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// The patterns were written for Oniguruma, whose \s leaves out U+180E. PCRE2's takes it in.
std::string SpellOutWhitespace(std::string_view pattern) {
  std::string out;
  while (!pattern.empty()) {
    const std::string_view unit = pattern.substr(0, pattern[0] == '\\' ? 2 : 1);
    out += unit == "\\s" ? "\\p{White_Space}" : unit == "\\S" ? "\\P{White_Space}" : unit;
    pattern.remove_prefix(unit.size());
  }
  return out;
}

}  // namespace

absl::StatusOr<Regex> Regex::Compile(std::string_view pattern, bool takes_any_bytes) {
  const std::string source = SpellOutWhitespace(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  const uint32_t options = PCRE2_UTF | PCRE2_UCP | (takes_any_bytes ? PCRE2_MATCH_INVALID_UTF : 0);
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                   options, &error, &offset, nullptr);
  if (code == nullptr) return InvalidArgument("bad pattern '{}': {}", pattern, Describe(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // Where this fails, PCRE2 interprets.
  Regex regex;
  regex.code_.reset(code, pcre2_code_free);
  return regex;
}

absl::Status Regex::Isolate(std::string_view text, std::vector<std::string_view>& pieces,
                            bool drops_gaps) const {
  thread_local const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  size_t done = 0;
  const auto cut = [&](size_t at, bool keeps) {
    if (at > done && keeps) pieces.push_back(text.substr(done, at - done));
    done = at;
  };
  for (size_t from = 0; from < text.size();) {
    // Checking the UTF-8 again on each call would take quadratic time.
    const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()),
                                   text.size(), from, PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) return InvalidArgument("cannot split the text: {}", Describe(result));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    cut(bounds[0], !drops_gaps);
    cut(bounds[1], true);
    from = done;
    if (bounds[0] == bounds[1] && from < text.size()) {
      from += FirstCharacter(text.substr(from)).size;
    }
  }
  cut(text.size(), !drops_gaps);
  return absl::OkStatus();
}

}  // namespace memshift
