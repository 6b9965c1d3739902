#include "core/text/words/text_units.h"

#include <gmock/gmock.h>

#include <random>

#include "absl/strings/str_join.h"

namespace memshift {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> CoresOf(std::string_view text, const std::vector<TextUnit>& units) {
  std::vector<std::string> cores(units.size());
  for (size_t i = 0; i < units.size(); ++i) cores[i] = CoreOf(units[i].in(text));
  return cores;
}

std::vector<std::string> UnitsOf(std::string_view text) {
  return CoresOf(text, CutIntoUnits(text));
}

TEST(TextUnits, AnItemIsWithoutItsNumberAndWithItsIndentedLines) {
  EXPECT_THAT(
      UnitsOf("Notes:\r\n  9. Tea\r\n     with milk\r\n  10) Cats\r\n\r\n- Rain\n2024. A year"),
      ElementsAre("Notes:", "Tea\r\n     with milk", "Cats", "- Rain", "A year"));
}

TEST(TextUnits, LabelledLinesAreOneRecordUntilALabelRepeats) {
  EXPECT_THAT(UnitsOf("Notes:\nName: Ana\nPhone: 12\nName: Bo\nPhone: 34\nlikes tea\nlikes rain"),
              ElementsAre("Notes:", "Name: Ana\nPhone: 12", "Name: Bo\nPhone: 34", "likes tea",
                          "likes rain"));
}

TEST(TextUnits, AWrappedParagraphIsOne) {
  const std::string wrapped =
      "Ana moved to Porto in January, and she now lives in a flat\nabove a bakery.";
  EXPECT_THAT(UnitsOf(wrapped + "\nBo stayed."), ElementsAre(wrapped, "Bo stayed."));
}

TEST(TextUnits, AListOfRecordsIsCutHoweverItIsPrinted) {
  const std::string first = R"({"text": "Tea, \"green\" ]", "tags": ["a", "b"]})";
  const std::string second = "{'text': \"Bo's cat, Biscuit\"}";
  EXPECT_THAT(UnitsOf("Known: [" + first + ", " + second + "] Ask."),
              ElementsAre("Known: [", first, second, "Ask."));
  EXPECT_THAT(UnitsOf(first + "\n" + first), ElementsAre(first, first));
  EXPECT_THAT(UnitsOf("[\n  {\n    \"a\": 1\n  },\n  {\n    \"a\": 2\n  }\n]"),
              ElementsAre("[", "{\n    \"a\": 1\n  }", "{\n    \"a\": 2\n  }", ""));
}

TEST(TextUnits, PiecesAreSentencesAndFields) {
  const std::string_view text = R"({"score": 0.81, "text": "Tea at 3.5 euros. No milk"})";
  EXPECT_THAT(CoresOf(text, CutIntoPieces(text, CutIntoUnits(text).front())),
              ElementsAre(R"({"score": 0.81)", R"("text": "Tea at 3.5 euros.)", R"(No milk"})"));
}

TEST(TextUnits, AnInsertionMovesNoOtherBoundary) {
  std::mt19937 random(3);
  std::vector<std::string> notes{"- Likes tea.", "* Bo: a cat", R"({"a": [1, 2]})",
                                 "Lives in Porto.", "- One\n  and more"};
  for (int round = 0; round < 100; ++round) {
    std::ranges::shuffle(notes, random);
    EXPECT_EQ(UnitsOf(absl::StrJoin(notes, "\n")), notes);
  }
}

UnitPlace PlaceOfX(std::string_view text) {
  const std::vector<TextUnit> units = CutIntoUnits(text);
  const std::vector<std::string> cores = CoresOf(text, units);
  const auto is_x = [](const std::string& core) { return core.ends_with('X'); };
  return PlacesOf(units).at(std::ranges::find_if(cores, is_x) - cores.begin());
}

bool HasMoved(std::string_view before, std::string_view after) {
  return PlaceOfX(before).IsApartFrom(PlaceOfX(after));
}

TEST(TextUnits, AUnitMovesInItsListOrWithItsBlock) {
  EXPECT_TRUE(HasMoved("- X\n- a\n- b", "- a\n- X\n- b"));
  EXPECT_TRUE(HasMoved("- a\n- b\n- X", "- b\n- X\n- c"));
  EXPECT_TRUE(HasMoved("# A\na\nX\n\n# B\nb", "# B\nb\n\n# A\na\nX"));
}

TEST(TextUnits, ListsThatGrowBesideAUnitDoNotMoveIt) {
  EXPECT_FALSE(HasMoved("a\nX", "a\nb\nX"));
  EXPECT_FALSE(HasMoved("X\n\na", "X\n\na\n\nb"));
  EXPECT_FALSE(HasMoved("- a\nX\n- b", "- a\n- c\nX\n- b\n- d"));
  EXPECT_FALSE(HasMoved("a\n\nX\n\nb", "a\nc\n\nX\n\nb\nd"));
}

TEST(TextUnits, AnyTextGivesUnitsAndPiecesInOrderAndNotEmpty) {
  std::mt19937 random(4);
  const std::vector<std::string> parts{
      "\n", " ", "[",  "]",   "{",  "}",    "\"", "'",
      "\\", ",", ", ", "1. ", "- ", "a: b", ". ", "a note of more than twenty bytes"};
  for (int round = 0; round < 5000; ++round) {
    std::string text;
    for (int i = random() % 24; i > 0; --i) text += parts[random() % parts.size()];
    size_t end = 0;
    for (const TextUnit& unit : CutIntoUnits(text)) {
      ASSERT_TRUE(end <= unit.begin && unit.begin < unit.end && unit.end <= text.size()) << text;
      for (const TextUnit& piece : CutIntoPieces(text, unit)) {
        ASSERT_TRUE(end <= piece.begin && piece.begin < piece.end && piece.end <= unit.end) << text;
        end = piece.end;
      }
      end = unit.end;
    }
  }
}

}  // namespace
}  // namespace memshift
