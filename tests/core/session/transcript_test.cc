#include "absl/strings/str_split.h"
#include "core/session/align.h"
#include "core/session/recall.h"
#include "core/session/words.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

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

TEST(Words, KeepAValueWholeAndPunctuationApart) {
  const std::string text = R"("gift_card_81",2024-05-23.a@b.io:-x)";
  Transcript transcript{Spelled(text), {{.end = static_cast<int>(text.size())}}};
  std::vector<std::string> found;
  const auto spell = [&](TokenId id) { return std::string_view(text).substr(text.find(id), 1); };
  for (const Word& word : SplitIntoWords(transcript, spell))
    found.push_back(text.substr(word.first, word.tokens));
  EXPECT_THAT(found,
              ElementsAre("\"", "gift_card_81", "\"", ",", "2024-05-23.a@b.io", ":", "-", "x"));
}

TEST(Ranking, TakesWholeSpansAndPassesOverOneThatDoesNotFit) {
  std::vector<bool> kept{true, false, false, false, false, false, false, false};
  KeepBest({{1, 2, 9}, {3, 3, 8}, {6, 1, NAN}, {7, 1, 1}}, [](int) { return true; }, 4, kept);
  EXPECT_THAT(kept, ElementsAre(true, true, true, false, false, false, false, true));
}

// What the default rule keeps of the history, with a token for each word of the messages.
std::string Recalled(const std::vector<std::pair<Role, std::string>>& messages, int room) {
  Transcript transcript;
  std::vector<std::string> words;
  for (const auto& [role, text] : messages) {
    transcript.latest = words.size();
    for (const absl::string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
      transcript.prompt.tokens.push_back(words.size());
      words.push_back(" " + std::string(word));
    }
    transcript.messages.push_back({transcript.latest, transcript.size(), 0, role});
  }
  std::vector<bool> kept(words.size());
  const auto spell = [&](TokenId id) -> std::string_view { return words[id]; };
  KeepBest(RankForRecall(transcript, spell), [](int) { return true; }, room, kept);
  std::string text;
  for (size_t i = 0; i < kept.size(); ++i) text += kept[i] ? words[i] : "";
  return text;
}

TEST(Recall, BringsBackWhatTheLatestMessageAsksAbout) {
  std::vector<std::pair<Role, std::string>> messages{
      {Role::kUser, "please note that our boat is moored at westquay"},
      {Role::kAssistant, "noted"},
      {Role::kUser, "and remember also how the key lies under flowerpots"}};
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    messages.emplace_back(Role::kTool,
                          fmt::format("{0}a {0}b {0}c {0}d {0}e {0}f {0}g {0}h", letter));
  }
  messages.emplace_back(Role::kUser, "where is our boat moored");
  EXPECT_THAT(Recalled(messages, 30), AllOf(HasSubstr("westquay"), Not(HasSubstr("flowerpots"))));
  messages.back().second = "what lies under the key";
  EXPECT_THAT(Recalled(messages, 30), AllOf(HasSubstr("flowerpots"), Not(HasSubstr("westquay"))));
}

}  // namespace
}  // namespace memshift
