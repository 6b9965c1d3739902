#include "eval/harness/synthetic_text.h"

#include <array>

#include "base/status.h"

namespace memshift {
namespace {

using Choices = std::array<const char*, 8>;

constexpr Choices kSentence[] = {
    {" The user", " A neighbour", " The team", " Her sister", " The teacher", " A friend",
     " The manager", " His uncle"},
    {" bought", " repaired", " painted", " borrowed", " lost", " sold", " found", " ordered"},
    {" a red", " an old", " a small", " a heavy", " a wooden", " a new", " a cheap", " a broken"},
    {" bicycle", " table", " camera", " boat", " piano", " lamp", " tent", " clock"},
    {" in town", " at work", " near the lake", " at the market", " by the station", " at home",
     " on the coast", " at school"},
    {" on Monday.", " last week.", " in March.", " yesterday.", " before dinner.", " this spring.",
     " at noon.", " years ago."},
};

}  // namespace

absl::StatusOr<std::string> SyntheticText(const Tokenizer& tokenizer, int tokens,
                                          std::mt19937& random) {
  std::string text;
  for (int count = 1, phrase = 0; count < tokens; ++phrase) {
    const std::string more = phrase == 0
                                 ? fmt::format("{}:", random() % 1000)
                                 : kSentence[(phrase - 1) % std::size(kSentence)][random() % 8];
    ASSIGN_OR_RETURN(const auto ids, tokenizer.EncodeText(more));
    count += ids.size();
    text += more;
  }
  return text + "\n";
}

}  // namespace memshift
