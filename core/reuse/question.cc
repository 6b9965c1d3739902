#include "core/reuse/question.h"

#include <algorithm>

namespace memshift {
namespace {

constexpr int kSinkTokens = 4;

enum class Source { kLeftOut, kHeld, kComputed };

}  // namespace

Question::Question(const Sequence& whole, std::span<const TokenId> prompt,
                   const std::vector<bool>& held) {
  const int size = prompt.size();
  std::vector<Source> sources(size);
  for (int at = 0; at < size; ++at) sources[at] = held[at] ? Source::kHeld : Source::kLeftOut;
  for (const ReusedChunk& reuse : whole.reused) {
    std::fill_n(sources.begin() + reuse.first_entry, reuse.chunk->tokens(), Source::kHeld);
  }
  sources.back() = Source::kLeftOut;  // The last token asks, even within a memory.
  for (int at = size - 1, left = kQuestionTokens; at >= 0; --at) {
    if (sources[at] == Source::kLeftOut && (left-- > 0 || at < kSinkTokens)) {
      sources[at] = Source::kComputed;
    }
  }

  auto next = whole.reused.begin();
  for (int at = 0; at < size; ++at) {
    const int32_t entry = slots_.size();
    if (next != whole.reused.end() && next->first_entry == at) {
      sequence_.reused.push_back({(next++)->chunk, entry, at});
    }
    if (sources[at] == Source::kComputed) sequence_.computed.push_back({entry, at, prompt[at]});
    if (sources[at] != Source::kLeftOut) slots_.push_back(whole.slots[at]);
  }
  sequence_.slots = slots_;
  sequence_.true_positions = whole.true_positions;
}

}  // namespace memshift
