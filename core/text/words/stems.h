#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"

namespace memshift {

enum class Stemmer { kEnglish, kPorter };
// Valid until the thread's next call.
std::string_view Stem(std::string_view word, Stemmer kind = Stemmer::kEnglish);

// Visits the words of UTF-8 text as search compares them: runs of letters and digits in NFKC,
// case-folded, without their accents, and cut to their stem. Scripts written without spaces give
// each character and each pair of neighbours.
void ForEachWord(std::string_view text, absl::FunctionRef<void(std::string_view)> visit);

}  // namespace memshift
