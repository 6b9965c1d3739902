// The invented facts that `eval values` makes its notes of.
#pragma once

#include <span>
#include <string_view>

namespace memshift::values {

// In `pattern`, # is a digit, % a digit but 0, ^ a capital, and * one of `words`, which | divides.
struct ValueShape {
  std::string_view pattern;
  std::string_view words;
};

// Something that many people have. In the texts {0} is a person, and {1} the value.
struct Topic {
  std::string_view noun;
  std::string_view statement;
  std::string_view question;
  ValueShape value;
};

// Something that only the user has. The question shares no word with the statement but for
// articles, pronouns, prepositions and auxiliary verbs.
struct OwnFact {
  std::string_view statement;
  std::string_view question;
  ValueShape value;
};

struct Language {
  std::string_view instruction;
  std::string_view notes_label;
  std::string_view question_label;
  std::span<const Topic> topics;
  std::span<const std::string_view> asides;  // sentences that no question asks about
};

// What one split draws on.
struct Material {
  std::span<const std::string_view> people;
  Language english;
  std::span<const OwnFact> own_facts;
  std::span<const std::string_view> formats;  // of a note, with {fact} {date} {aside} {more} {id}
};

// The held-out split has other people, other facts of the user, and more topics and formats.
const Material& TuningMaterial();
const Material& HeldOutMaterial();
const Language& Spanish();
const Language& German();

}  // namespace memshift::values
