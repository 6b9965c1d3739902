#include "services/corrector/prompt/printed_run.h"

#include <algorithm>

namespace memshift {

TokenSpan PrintedRun::TokensOf(size_t begin, size_t end) const {
  int from = std::ranges::upper_bound(starts, begin) - starts.begin() - 1;
  if (text.find_first_not_of(' ', starts[from]) < begin) ++from;
  const int to = std::ranges::lower_bound(starts, end) - starts.begin();
  return {first + from, std::max(0, to - from)};
}

std::vector<PrintedRun> PrintedRuns(const Prompt& prompt, const Tokenizer& tokenizer) {
  std::vector<PrintedRun> runs;
  auto memory = prompt.memories.begin();
  auto message = prompt.texts.begin();
  bool is_open = false;
  for (int at = 0; at < prompt.tokens.size(); ++at) {
    while (memory != prompt.memories.end() && memory->end() <= at) ++memory;
    while (message != prompt.texts.end() && message->end() <= at) ++message;
    const std::string_view bytes = tokenizer.TokenBytes(prompt.tokens[at]);
    if (bytes.empty() || (memory != prompt.memories.end() && memory->first <= at)) {
      is_open = false;
      continue;
    }
    const int index =
        message != prompt.texts.end() && message->first <= at ? message - prompt.texts.begin() : -1;
    if (!std::exchange(is_open, true) || runs.back().message != index) runs.push_back({at, index});
    runs.back().starts.push_back(runs.back().text.size());
    runs.back().text += bytes;
  }
  return runs;
}

}  // namespace memshift
