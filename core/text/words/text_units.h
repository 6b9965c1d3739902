// Cuts text into the units that platforms paste: list items, paragraphs and records. A boundary
// depends only on the text near it, so an insertion moves no other. Time is linear.
#pragma once

#include <string_view>
#include <vector>

namespace memshift {

// It starts at no blank, and ends with its line end if it has one.
struct TextUnit {
  std::string_view in(std::string_view text) const { return text.substr(begin, end - begin); }

  size_t begin = 0;
  size_t end = 0;
  bool is_item = false;    // It has a bullet or a number, or is an element or an object of JSON.
  bool after_gap = false;  // A blank line or a heading comes before it.
};

// An item's number is left out, since it changes with the item's place.
std::vector<TextUnit> CutIntoUnits(std::string_view text);

// A unit's lines, sentences and fields, of which some may recur where the whole does not.
std::vector<TextUnit> CutIntoPieces(std::string_view text, const TextUnit& unit);

// Without what only parts it from the next.
std::string_view CoreOf(std::string_view unit);

}  // namespace memshift
