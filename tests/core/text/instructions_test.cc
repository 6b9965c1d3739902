#include "core/text/words/instructions.h"

#include <gmock/gmock.h>

namespace memshift {
namespace {

// For each unit, "i" if it is an instruction and "n" if not.
std::string KindsOf(const std::string& text) {
  std::string kinds;
  for (const bool instructs : FindInstructions(text, CutIntoUnits(text)))
    kinds += instructs ? 'i' : 'n';
  return kinds;
}

TEST(Instructions, OrdersToolsAndExamplesAreFoundAmongNotes) {
  for (const std::string line :
       {"- Never mention prices.", "- If it is late, ANSWER briefly.", "- Don’t guess.",
        "- Dates must be in ISO form.", "- Your reply has one line.", "- Responde en español.",
        "- Du musst höflich sein.", "- 请用中文回答。", "- get_weather(city): Tells the weather.",
        "- `web_search`: Finds pages on the web.", R"({"name": "f", "parameters": {}})",
        "{\n  'name': 'f',\n  'input_schema': {}\n}", "Input: Late again\nOutput: SHIPPING"}) {
    EXPECT_EQ(KindsOf("- Likes tea.\n- Has a cat.\n" + line), "nni") << line;
  }
}

TEST(Instructions, NotesAreNot) {
  for (const std::string line :
       {"- Uses Python at work.", "- Ana never eats meat.", "- Bo (her brother) called on Monday.",
        "- favourite_colour: Blue", "- Beatriz likes mustard.", "- 她住在波尔图。",
        R"({"name": "Ana", "description": "A neighbour", "score": 0.8})"}) {
    EXPECT_EQ(KindsOf(line), "n") << line;
  }
}

TEST(Instructions, HalfOfABlockDecidesForAllOfIt) {
  EXPECT_EQ(KindsOf("- Be brief.\n- No emoji.\n\n- Be there at six.\n- Has a cat.\n- Likes tea."),
            "iiinn");
}

TEST(Instructions, AHeadingHoldsUntilOneOfItsRankOrOneOfNotes) {
  EXPECT_EQ(KindsOf("House rules:\n- No emoji\n\n- Metric units\n\nAbout Ana:\n- Has a cat"),
            "niiin");
  EXPECT_EQ(KindsOf("# Policy\n## Bags\n- Two are free\n# Ana\n- Has a cat"), "niiin");
  EXPECT_EQ(KindsOf("# Policy\n- Two are free\n## Memories\n- Has a cat"), "niin");
  EXPECT_EQ(KindsOf("<tools>\n- Weather\n</tools>\n- Has a cat"), "niin");
  EXPECT_EQ(KindsOf("We have tools. This is known of Ana:\n- Has a cat"), "nn");
  EXPECT_EQ(KindsOf("Notes for these steps:\n- Has a cat"), "nn");
}

TEST(Instructions, ANoteSaysHowToAnswerByAnOrderOrAWish) {
  for (const char* note : {"- Never mention prices.", "Wants short replies", "Prefers metric units",
                           "Ana asked to be called Doctor.", "Prefiere respuestas cortas."})
    EXPECT_TRUE(SaysHowToAnswer(note)) << note;
  for (const char* note :
       {"- Prefers tea.", "Bo: You should come! Please do.", "Uses JSON at work"})
    EXPECT_FALSE(SaysHowToAnswer(note)) << note;
}

TEST(Instructions, TextMayBeCutInACharacter) {
  EXPECT_EQ(KindsOf("\xA9 Has a cat\n\nNever say caf\xC3"), "ni");
  EXPECT_FALSE(SaysHowToAnswer("\xA9 Likes tea \xF0\x9F"));
}

}  // namespace
}  // namespace memshift
