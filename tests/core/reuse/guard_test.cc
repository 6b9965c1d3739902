// The choice of passages and the guard of an answer, with a tokenizer of whole words.
#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/str_split.h"
#include "core/reuse/greedy_answer.h"
#include "tests/support/backends.h"
#include "tests/support/random_model.h"
#include "tests/support/test_folder.h"

namespace memshift {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Guard : public testing::Test {
 protected:
  // Other words are spelled out in bytes, and so are rare.
  Guard() {
    nlohmann::json file{{"model", {{"type", "BPE"}, {"byte_fallback", true}}},
                        {"decoder", {{"type", "ByteFallback"}}}};
    file["model"]["merges"] = nlohmann::json::array();
    for (int byte = 0; byte < 256; ++byte) {
      file["model"]["vocab"][fmt::format("<0x{:02X}>", byte)] = byte;
    }
    int id = 256;
    for (const char* word : {" what", " is", " the", " of", " has", " my", " and", " about"}) {
      file["added_tokens"].push_back({{"id", id++}, {"content", word}});
    }
    std::ofstream(folder_.path() / "tokenizer.json") << file;
    runtime_.tokenizer = Must(Tokenizer::Load(folder_.path()));
    runtime_.backend = MakeCpuBackend();
    runtime_.model = RandomModel(*runtime_.backend);
    asked_ = Chat(notes_, {"what is the locker of Ines?"});
  }

  std::vector<TokenId> Tokens(const std::string& text) const {
    return Must(runtime_.tokenizer->EncodeText(text));
  }

  // A system message with the notes, and then a message for each turn.
  Prompt Chat(const std::vector<std::string>& notes, const std::vector<std::string>& turns) const {
    std::vector<Segment> segments{{Tokens("Notes:"), -1, {{0, 0}}}};
    for (const std::string& note : notes) segments.push_back({Tokens(" " + note), 0});
    for (const std::string& turn : turns) segments.push_back({Tokens(" " + turn), -1, {{0, 1}}});
    return Prompt::Of(segments);
  }

  std::vector<int> Chosen(const Prompt& prompt, Caution caution = Caution::kNormal) const {
    std::vector<int> notes;
    for (const Passage& passage : Must(ChoosePassages(runtime_, prompt, caution)).passages) {
      if (passage.needed) notes.push_back(passage.memory);
    }
    return notes;
  }

  // With all but the first note stale.
  AnswerGuard GuardOf(const Prompt& prompt, bool has_gaps = false) const {
    std::vector<TokenSpan> stale;
    for (const PromptMemory& note : std::span(prompt.memories).subspan(1)) {
      stale.push_back({note.first, note.tokens});
    }
    return {*runtime_.tokenizer, prompt.tokens, stale, prompt.memories[0].first, has_gaps};
  }

  // Gives the guard a token at a time, from the first `sent` on, until it objects.
  AnswerGuard::Verdict Say(AnswerGuard& guard, const std::string& text, int sent = 0) const {
    const std::vector<TokenId> answer = Tokens(text);
    AnswerGuard::Verdict verdict{sent};
    for (size_t count = sent + 1; count <= answer.size() && verdict.mend.empty(); ++count) {
      const int before = verdict.safe;
      verdict = guard.Check(std::span(answer).first(count), count == answer.size());
      EXPECT_GE(verdict.safe, before);
    }
    return verdict;
  }

  const TestFolder folder_;
  Runtime runtime_;
  const std::vector<std::string> notes_{"Ines has locker 4172", "Tariq has locker 9035",
                                        "Olga has locker 5518", "Tariq has parcel 660",
                                        "Ines has parcel 231",  "The landlord is Olga",
                                        "Kofi has locker 7004", "Mei has parcel 879"};
  Prompt asked_;
};

TEST_F(Guard, ChoosesTheNotesThatTheQuestionNamesInAnyCaseOrForm) {
  EXPECT_THAT(Chosen(Chat(notes_, {"what is KOFI's locker?"})), ElementsAre(6));
  EXPECT_THAT(Chosen(Chat(notes_, {"the parcels of Mei and the lockers of Kofi"})),
              ElementsAre(6, 7));
}

TEST_F(Guard, AnEarlierTurnSaysWhoIsMeant) {
  EXPECT_THAT(Chosen(Chat(notes_, {"what is the parcel of Tariq?", "660", "and the locker?"})),
              testing::AllOf(testing::Contains(1), testing::Not(testing::Contains(6))));
}

TEST_F(Guard, TheLastNotesAreChosenTooIfTheyFollowTheQuestion) {
  const auto chosen = [&](const std::string& ending) {
    std::vector<Segment> segments{{Tokens("what is the locker of Ines?"), -1, {{0, 0}}}};
    for (const std::string& note : notes_) segments.push_back({Tokens(" " + note), 0});
    segments.push_back({Tokens(ending)});
    Prompt prompt = Prompt::Of(segments);
    prompt.texts = {{0, static_cast<int>(prompt.tokens.size())}};
    return Chosen(prompt);
  };
  for (const char* ending : {" ]", "\n</tool_response>\n<|assistant|>"})
    EXPECT_THAT(chosen(ending), ElementsAre(0, 2, 3, 4, 5, 6, 7)) << ending;
  EXPECT_THAT(chosen(" what is the locker of Ines?"), ElementsAre(0, 4));
}

TEST_F(Guard, OneNoteLeadsToAnother) {
  EXPECT_THAT(Chosen(Chat(notes_, {"what is the locker of my landlord?"})), ElementsAre(2, 5));
}

TEST_F(Guard, TheRetrieversBestNoteIsChosenToo) {
  Prompt prompt = Chat(notes_, {"what is the locker of Kofi?"});
  for (PromptMemory& note : prompt.memories) note.score = -3;
  EXPECT_THAT(Chosen(prompt), ElementsAre(6));
  prompt.memories[4].score = -1;
  EXPECT_THAT(Chosen(prompt), ElementsAre(4, 6));
}

TEST_F(Guard, ANoteOnHowToAnswerIsChosenWholeForAnyQuestion) {
  std::vector<std::string> notes = notes_;
  notes.emplace_back("Prefers answers in JSON, with one key for each item");
  EXPECT_THAT(Chosen(Chat(notes, {"what is KOFI's locker?"})), ElementsAre(6, 8, 8));
}

TEST_F(Guard, AnUncheckedAnswerToAnUnclearQuestionGetsEveryNote) {
  EXPECT_EQ(Chosen(Chat(notes_, {"what is the combination?"}), Caution::kCautious).size(), 8);
  EXPECT_LT(Chosen(Chat(notes_, {"what is the locker of Kofi?"}), Caution::kCautious).size(), 4);
}

TEST_F(Guard, PassagesCoverTheNotesOfAnyPrompt) {
  std::mt19937 random(5);
  for (int round = 0; round < 100; ++round) {
    std::vector<Segment> segments(1 + random() % 6);
    for (Segment& segment : segments) {
      segment = {RandomTokens(1 + random() % 300, random()), static_cast<int>(random() % 3) - 1};
      if (random() % 2 == 0) segment.starts = {{0, 0}};
    }
    const Prompt prompt = Prompt::OfChat(segments, *runtime_.tokenizer);
    std::vector<int> left(prompt.tokens.size());
    for (const PromptMemory& note : prompt.memories) std::fill_n(&left[note.first], note.tokens, 1);
    for (const Passage& passage :
         Must(ChoosePassages(runtime_, prompt, Caution::kNormal)).passages) {
      EXPECT_THAT(passage.span.tokens, testing::AllOf(testing::Gt(0), testing::Le(100)));
      for (int at = passage.span.first; at < passage.span.end(); ++at) --left[at];
    }
    EXPECT_THAT(left, testing::Each(0));
  }
}

TEST_F(Guard, AnAnswerFromComputedTextIsLetGo) {
  AnswerGuard guard = GuardOf(asked_);
  const std::string text = "Ines has 1 locker, number 4172.";
  EXPECT_EQ(Say(guard, text).safe, Tokens(text).size());
  EXPECT_THAT(guard.steps(), IsEmpty());
}

TEST_F(Guard, AWordOfAStaleNoteIsHeldBackUntilThatNoteAndTheQuestionAreComputed) {
  AnswerGuard guard = GuardOf(asked_);
  const AnswerGuard::Verdict verdict = Say(guard, "Ines is the landlord today");
  EXPECT_EQ(verdict.safe, Tokens("Ines is the").size());
  const PromptMemory& source = asked_.memories[5];
  EXPECT_EQ(verdict.mend.front(), source.first);
  EXPECT_EQ(verdict.mend.back(), asked_.tokens.size() - 1);
  EXPECT_EQ(verdict.mend.size(), source.tokens + asked_.texts.back().tokens);
  EXPECT_THAT(Say(guard, "Ines is the landlord today", verdict.safe).mend, IsEmpty());
}

TEST_F(Guard, ANumberOrNameOfAStaleNoteComputesAllThatIsNotExact) {
  for (const std::string value : {"5518", "Kofi"}) {
    AnswerGuard guard = GuardOf(asked_);
    const AnswerGuard::Verdict verdict = Say(guard, "Ines has " + value + " today");
    EXPECT_EQ(verdict.safe, Tokens("Ines has").size());
    EXPECT_EQ(verdict.mend.size(), asked_.tokens.size() - asked_.memories[0].first);
    EXPECT_EQ(guard.steps()[0].reason, GuardStep::kStoredNote);
  }
}

TEST_F(Guard, AFirstTokenPointsAtAStaleNoteIfNoOtherTextHasItsWord) {
  const AnswerGuard guard = GuardOf(asked_);
  EXPECT_TRUE(guard.PointsAtStale('9'));
  EXPECT_FALSE(guard.PointsAtStale('4'));
  EXPECT_FALSE(guard.PointsAtStale('1'));
}

TEST_F(Guard, ABadCopyOfAValueComputesAllThatIsNotExact) {
  AnswerGuard guard = GuardOf(asked_);
  EXPECT_EQ(Say(guard, "4127").mend.size(), asked_.tokens.size() - asked_.memories[0].first);
  EXPECT_EQ(guard.steps()[0].reason, GuardStep::kUnknownValue);
  EXPECT_THAT(Say(guard, "4127").mend, IsEmpty());

  AnswerGuard pruned = GuardOf(asked_, /*has_gaps=*/true);
  EXPECT_EQ(Say(pruned, "4127").mend.front(), asked_.memories[1].first);
}

TEST_F(Guard, AnAnswerThatDrawsOnEveryNoteEndsInAFewSteps) {
  AnswerGuard guard = GuardOf(Chat({"pears", "apples", "figs", "dates", "limes", "melons"}, {"?"}));
  const std::string text = "apples figs dates limes melons";
  for (int sent = 0; sent < Tokens(text).size();) sent = Say(guard, text, sent).safe;
  EXPECT_EQ(guard.steps().size(), 3);
}

TEST_F(Guard, TheAuditTellsAnotherValueFromOtherWords) {
  const auto changes = [&](const std::string& answer) {
    return ChangesValues(*runtime_.tokenizer, asked_, Tokens("It is 4172."), Tokens(answer));
  };
  EXPECT_FALSE(changes("Ines has locker number 4172"));
  EXPECT_TRUE(changes("It is 9035."));
  EXPECT_TRUE(changes("Nobody knows."));
}

}  // namespace
}  // namespace memshift
