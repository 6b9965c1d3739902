#include <gmock/gmock.h>

#include <set>

#include "eval/harness/statistics.h"
#include "eval/values/questions.h"

namespace memshift::values {
namespace {

std::vector<std::string> NotesOf(const Question& question) {
  std::vector<std::string> notes;
  for (const ChatMessage& message : question.messages) {
    for (const ChatPart& part : message.parts) {
      if (part.memory >= 0) notes.push_back(part.text);
    }
  }
  return notes;
}

TEST(Values, EachWantedValueStandsInASourceInEitherOrder) {
  int long_ones = 0;
  for (const Split split : {Split::kTuning, Split::kHeldOut}) {
    for (const Question& made : MakeQuestions(split, 400, 9)) {
      long_ones += made.notes == 40 ? 1 : 0;
      const Question reordered = Reordered(made);
      EXPECT_NE(NotesOf(reordered), NotesOf(made));
      std::set<std::string> sources;
      for (const Question& question : {made, reordered}) {
        const std::vector<std::string> notes = NotesOf(question);
        ASSERT_EQ(notes.size(), question.notes);
        std::string text;
        for (const int source : question.sources) text += notes[source];
        for (const std::string& value : question.wanted) EXPECT_TRUE(HasValue(text, value)) << text;
        sources.insert(text);
      }
      EXPECT_EQ(sources.size(), 1) << made.id;
    }
  }
  EXPECT_EQ(long_ones, 160);
}

std::vector<std::string_view> KindsOf(Split split) {
  std::vector<std::string_view> kinds;
  for (const Question& question : MakeQuestions(split, 100, 1)) {
    if (std::ranges::count(kinds, question.kind) == 0) kinds.push_back(question.kind);
  }
  return kinds;
}

TEST(Values, ASeedGivesTheSameQuestionsAndSomeKindsAreHeldOut) {
  const auto last = [](int count, int seed) {
    return NotesOf(MakeQuestions(Split::kHeldOut, count, seed)[4]);
  };
  EXPECT_EQ(last(5, 1), last(50, 1));
  EXPECT_NE(last(5, 1), last(5, 2));
  EXPECT_THAT(KindsOf(Split::kHeldOut), testing::IsSupersetOf(KindsOf(Split::kTuning)));
  EXPECT_THAT(KindsOf(Split::kTuning), testing::Not(testing::Contains("chained")));
}

TEST(Values, ARightAnswerHasEveryWantedValueWholeAndNoRival) {
  const Question question{.wanted = {"4172", "Lyon"}, .rivals = {"9035"}};
  EXPECT_TRUE(IsRight(question, "4172, in LYON."));
  for (const char* wrong : {"4172", "41720 Lyon", "x4172 Lyon", "4172 or 9035, Lyon", ""}) {
    EXPECT_FALSE(IsRight(question, wrong)) << wrong;
  }
}

TEST(Statistics, AMedianIgnoresTheTailThatAQuantileShows) {
  std::vector<double> slow(20, 6);
  slow[0] = slow[1] = 600;
  EXPECT_EQ(PairedMedianRatio(slow, std::vector<double>(20, 2)).value, 3);
  EXPECT_EQ(Quantile(slow, 0.9), 6);
  EXPECT_EQ(Quantile(slow, 0.95), 600);
}

}  // namespace
}  // namespace memshift::values
