#include "core/text/words/note_finder.h"

#include <gmock/gmock.h>

#include <random>

namespace memshift {
namespace {

using Spans = std::vector<std::pair<size_t, size_t>>;

Spans SpansIn(const NoteFinder& finder, std::string_view text) {
  Spans spans;
  for (const auto& match : finder.Find(text)) spans.emplace_back(match.start, match.size);
  return spans;
}

TEST(NoteFinder, AgreesWithTryingEveryNoteAtEveryPlace) {
  std::mt19937 random(5);
  const auto phrases = [&](int count) {
    std::string text;
    while (count-- > 0) text += std::array{"one two.", "one twos", "one two,"}[random() % 3];
    return text;
  };
  NoteFinder finder;
  std::map<std::string, std::string> notes;
  size_t found = 0;
  for (int round = 0; round < 1000; ++round) {
    const std::string id = std::to_string(random() % 40);
    notes[id] = random() % 4 == 0 ? "" : phrases(3 + random() % 4);
    notes[id].empty() ? finder.Remove(id) : finder.Put({id, "", notes[id]});
    const std::string text = phrases(40);
    const auto splits = [&](size_t at) {
      return at > 0 && at < text.size() && std::isalnum(text[at - 1]) && std::isalnum(text[at]);
    };
    Spans expected;
    for (size_t at = 0, size = 0; at < text.size(); at += std::max<size_t>(size, 1)) {
      size = 0;
      for (const auto& [name, note] : notes) {
        if (note.size() >= NoteFinder::kShortestBytes && text.compare(at, note.size(), note) == 0 &&
            !splits(at) && !splits(at + note.size())) {
          size = std::max(size, note.size());
        }
      }
      if (size > 0) expected.emplace_back(at, size);
    }
    ASSERT_EQ(SpansIn(finder, text), expected);
    found += expected.size();
  }
  EXPECT_GT(found, 1000);
  for (const auto& [id, note] : notes) finder.Remove(id);
  EXPECT_EQ(finder.bytes(), 0);
}

TEST(NoteFinder, TakesANotesBlanksOnlyIfAllAreThere) {
  const std::string core(40, 'x');
  NoteFinder finder;
  finder.Put({"a", "", "\n" + core + "\n"});
  EXPECT_EQ(SpansIn(finder, "\n" + core + "\n" + core + "\n " + core),
            (Spans{{0, 42}, {42, 40}, {84, 40}}));
}

// Comparing at every place would take 10^12 steps.
TEST(NoteFinder, GetsThroughATextThatAlmostMatchesEverywhere) {
  NoteFinder finder;
  finder.Put({"a", "", std::string(1 << 20, '.') + "!"});
  finder.Put({"b", "", std::string(40, '?')});
  const std::string text =
      std::string(4 << 20, '.') + std::string(1 << 17, ' ') + std::string(40, '?');
  EXPECT_EQ(SpansIn(finder, text), (Spans{{text.size() - 40, 40}}));
}

}  // namespace
}  // namespace memshift
