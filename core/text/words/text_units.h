// Cuts text into the units that platforms paste: list items, paragraphs and records. A boundary
// depends only on the text near it, so an insertion moves no other. Time is linear.
#pragma once

#include <array>
#include <cstdint>
#include <span>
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

// A block is a list or a paragraph: units of one kind, with no gap between them.
bool OpensBlock(std::span<const TextUnit> units, size_t index);

// Where a unit or a piece stands: its block among the text's, its unit in the block, and the piece
// in the unit. Each is counted from both ends, since a list that grows before an instruction
// changes only one of them. Counts wrap around.
struct UnitPlace {
  bool IsApartFrom(const UnitPlace& other) const;
  UnitPlace OfPiece(size_t index, size_t count) const;

  std::array<uint8_t, 3> from_start{};
  std::array<uint8_t, 3> from_end{};
};

std::vector<UnitPlace> PlacesOf(std::span<const TextUnit> units);

// Without what only parts it from the next.
std::string_view CoreOf(std::string_view unit);

}  // namespace memshift
