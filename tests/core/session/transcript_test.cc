#include <random>

#include "core/session/align.h"
#include "core/session/positions.h"
#include "core/session/retention.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

using testing::ElementsAre;

// A token for each character. Capitals are memories.
Prompt Spelled(const std::string& text) {
  Prompt prompt{{text.begin(), text.end()}};
  for (int at = 0; at < text.size(); ++at) {
    if (std::isupper(text[at]) != 0) prompt.memories.push_back({at, 1});
  }
  return prompt;
}

TEST(Alignment, PassesChangedMemoriesAndEndsAtAnEdit) {
  EXPECT_THAT(AlignPastMemories(Spelled("aA-Bbc"), Spelled("aCbcd")), ElementsAre(0, -1, 4, 5, -1));
  EXPECT_THAT(AlignPastMemories(Spelled("abc"), Spelled("aAbxc")), ElementsAre(0, -1, 1, -1, -1));
  EXPECT_THAT(AlignPastMemories(Spelled("aAbB"), Spelled("xAbB")), ElementsAre(-1, -1, -1, -1));
  const auto far = AlignPastMemories(Spelled("A123456789Bc"), Spelled("CD123456789Bc"));
  EXPECT_THAT(std::vector(far.end() - 3, far.end()), ElementsAre(9, 10, 11));
}

TEST(Transcripts, GiveEachMessageItsTemplateTextEvenAnEmptyOne) {
  Transcript transcript{Spelled("[sys][u:hi][a:call][t:][t:ok][a:")};
  const Segment segment{transcript.prompt.tokens, -1, {{8, 0}, {14, 1}, {26, 3}}};
  const ChatMessage chat[] = {{.role = "user", .pinned = true}, {"assistant"}, {"tool"}, {"tool"}};
  const TokenId stop = ']';
  transcript.FindMessages({&segment, 1}, chat, {&stop, 1});
  EXPECT_THAT(transcript.messages, ElementsAre(MessageSpan{0, 5, -1, Role::kSystem, true},
                                               MessageSpan{5, 11, 0, Role::kUser, true},
                                               MessageSpan{11, 19, 1, Role::kAssistant},
                                               MessageSpan{19, 23, 2, Role::kTool},
                                               MessageSpan{23, 32, 3, Role::kTool}));
  EXPECT_EQ(transcript.latest, 19);
  EXPECT_EQ(transcript.SystemEnd(), 5);
}

TEST(Ranking, TakesTheBestEligibleTokensThatFit) {
  std::vector<bool> kept{true, false, false, false, false, false};
  KeepBest(
      {{1, 9}, {2, 8}, {3, NAN}, {4, 1}, {5, 1}, {0, 7}}, [](int token) { return token != 2; }, 3,
      kept);
  EXPECT_THAT(kept, ElementsAre(true, true, false, false, false, true));
}

TEST(PackedPositions, RiseAndFitAndAreWholeForRows) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<bool> rows(1 + random() % 300);
    const int share = random() % 101;
    for (auto&& row : rows) row = random() % 100 < share;
    rows.back() = true;
    const int spare = random() % 2 == 0 ? random() % 4 : random() % 300;
    const auto positions = PackedPositions(rows, spare, random() % 2 * (random() % rows.size()));
    ASSERT_EQ(positions.front(), 0);
    ASSERT_EQ(std::ranges::adjacent_find(positions, std::greater_equal()), positions.end());
    ASSERT_LE(positions.back(), std::ranges::count(rows, true) + spare - (rows[0] ? 1 : 0));
    for (size_t i = 0; i < rows.size(); ++i)
      ASSERT_TRUE(!rows[i] || positions[i] == std::floor(positions[i]));
  }
  EXPECT_THAT(PackedPositions({true, false, false, true}, 2, 0), ElementsAre(0, 1, 2, 3));
}

}  // namespace
}  // namespace memshift
