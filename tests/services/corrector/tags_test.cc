#include "services/corrector/prompt/tags.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <random>

#include "client/cpp/memory_client.h"
#include "services/common/word_print.h"

namespace memshift {
namespace {

TEST(WordPrint, FindsAnyNoteWrappedOrEscapedAndSeldomAnother) {
  const std::vector<std::string> pieces{" ",  " ", "\n", "\"", "é", "猫",
                                        "犬", "ж", "😀", "\t", "."};
  std::mt19937 random(1);
  const auto text = [&](int words) {
    std::string made;
    while (words-- > 0)
      made += pieces[random() % pieces.size()] +
              (random() % 3 > 0 ? "W" + std::to_string(random() % 9999) : "");
    return made + " ";
  };
  int by_chance = 0;
  for (int round = 0; round < 1000; ++round) {
    const std::string note = " " + text(8 + random() % 40);
    const std::string prompt = text(50) + note + text(50);
    const nlohmann::json quoted = prompt;
    for (const std::string& form :
         {prompt, quoted.dump(), quoted.dump(-1, ' ', /*ensure_ascii=*/true)}) {
      ASSERT_TRUE(MayQuote(PrintOfText(form), PrintOfNote(note))) << form;
    }
    by_chance += MayQuote(PrintOfText(text(100)), PrintOfNote(note)) ? 1 : 0;
  }
  EXPECT_LT(by_chance, 5);
  EXPECT_FALSE(MayQuote(PrintOfText("\\u12\xff\\"), PrintOfNote("tea")));
}

TEST(Tags, AUsersNoteIsLookedForInTheirOwnTextAndASpacesInTheTenants) {
  const std::string words = PrintOfText("Known: Ana likes tea.");
  const std::vector<std::string> tags{MakeTag("t", UserOwner("ana"), "a", ""),
                                      MakeTag("t", UserOwner("ana"), "ab", ""),
                                      MakeTag("t", UserOwner("ana"), "", words),
                                      MakeTag("t", UserOwner("ana"), "", PrintOfText("Hi")),
                                      MakeTag("t", {}, "", words),
                                      MakeTag("t", UserOwner("bo"), "", words),
                                      MakeTag("t", UserOwner("bo"), "a", ""),
                                      MakeTag("u", UserOwner("ana"), "a", words)};
  const auto withdrawn = [&](v1::NoteEvent::Kind kind, const v1::Owner& owner) {
    v1::NoteEvent event;
    event.set_kind(kind);
    event.set_tenant("t");
    *event.mutable_owner() = owner;
    event.set_id("a");
    event.set_words(PrintOfNote("Ana likes tea."));
    std::string marks;
    for (const std::string& tag : tags) marks += TagsWithdrawnBy(event)(tag) ? 'x' : '-';
    return marks;
  };
  EXPECT_EQ(withdrawn(v1::NoteEvent::KIND_DELETED, UserOwner("ana")), "x-x-x---");
  EXPECT_EQ(withdrawn(v1::NoteEvent::KIND_EDITED, SpaceOwner("ana")), "--x-xx--");
  EXPECT_EQ(withdrawn(v1::NoteEvent::KIND_ERASED, UserOwner("ana")), "xxxxx---");
}

}  // namespace
}  // namespace memshift
