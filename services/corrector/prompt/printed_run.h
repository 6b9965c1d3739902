#pragma once

#include <string>
#include <vector>

#include "core/reuse/prompt.h"

namespace memshift {

// Plain text of a tokenized prompt. Notes are looked for here, so that finding one changes no
// token.
struct PrintedRun {
  // Those that print these bytes. One that also prints what comes before counts only if that is
  // spaces.
  TokenSpan TokensOf(size_t begin, size_t end) const;

  int first = 0;     // token
  int message = -1;  // among the prompt's texts, or -1 for the template's own
  std::string text;
  std::vector<size_t> starts;  // of each token in the text
};

// All that stands between control tokens, memories and the starts of messages.
std::vector<PrintedRun> PrintedRuns(const Prompt& prompt, const Tokenizer& tokenizer);

}  // namespace memshift
