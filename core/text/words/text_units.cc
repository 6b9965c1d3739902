#include "core/text/words/text_units.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"

namespace memshift {
namespace {

constexpr std::string_view kSpacing = " \t\r\n";
constexpr size_t kLongestLabel = 24;
constexpr size_t kLeastWrappedLine = 50;   // A shorter line was ended on purpose.
constexpr size_t kLeastElementBytes = 20;  // on average; a list of tags is part of its record

bool IsOneOf(char byte, std::string_view bytes) { return bytes.find(byte) != bytes.npos; }

// The length of "12.", "3)" or "[4]" at the front, if a space follows.
size_t NumberLength(std::string_view line) {
  const size_t first = IsOneOf(line[0], "[(") ? 1 : 0;
  const size_t end = line.find_first_not_of("0123456789", first);
  const bool fits = end > first && end <= first + 4 && end + 2 < line.size() &&
                    IsOneOf(line[end], ".):]") && line[end + 1] == ' ';
  return fits ? end + 1 : 0;
}

bool HasBullet(std::string_view line) {
  return line.starts_with("- ") || line.starts_with("* ") || line.starts_with("+ ") ||
         line.starts_with("• ") || NumberLength(line) > 0;
}

// Of a line such as "Phone: 123", or else empty.
std::string_view LabelOf(std::string_view line) {
  const size_t colon = line.substr(0, kLongestLabel).find(": ");
  return colon == line.npos || !absl::ascii_isalpha(line[0]) ? "" : line.substr(0, colon);
}

// Where the elements of the list that opens at `at` begin, and then where it ends.
std::vector<size_t> ElementsOf(std::string_view line, size_t at) {
  std::vector<size_t> starts{++at};
  char quote = 0;
  for (int depth = 0; at < line.size() && depth >= 0; ++at) {
    const char byte = line[at];
    if (quote != 0) {
      if (byte == '\\') ++at;
      if (byte == quote) quote = 0;
    } else if (IsOneOf(byte, "\"'")) {
      quote = byte;
    } else {
      depth += (IsOneOf(byte, "[{(") ? 1 : 0) - (IsOneOf(byte, "]})") ? 1 : 0);
      if (byte == ',' && depth == 0) starts.push_back(at + 1);
    }
  }
  starts.push_back(std::min(at, line.size()));
  return starts;
}

class UnitCutter {
 public:
  explicit UnitCutter(std::string_view text) : text_(text) {}

  std::vector<TextUnit> Cut() {
    for (size_t start = 0, end = 0; start < text_.size(); start = end) {
      end = std::min(text_.find('\n', start), text_.size() - 1) + 1;
      const std::string_view whole = text_.substr(start, end - start);
      const size_t indent = whole.find_first_not_of(kSpacing);
      if (indent == whole.npos) {
        last_line_ = "";
        continue;
      }
      const std::string_view line =
          whole.substr(indent, whole.find_last_not_of(kSpacing) + 1 - indent);
      if (!GoesOn(line, indent)) Open(line, start + indent, indent);
      units_.back().end = end;
      labels_.insert(LabelOf(line));
      last_line_ = CutLists(line, end) ? "]" : line;
    }
    return std::move(units_);
  }

 private:
  bool GoesOn(std::string_view line, size_t indent) const {
    if (last_line_.empty() || last_line_ == "]" || HasBullet(line)) return false;
    if (line[0] == '{') return false;
    if (indent > indent_) return !AfterHeading();
    if (IsOneOf(line[0], "}]")) return indent == indent_;
    if (const std::string_view label = LabelOf(line); !label.empty())
      return !labels_.contains("") && !labels_.contains(label);
    return last_line_.size() >= kLeastWrappedLine && !IsOneOf(last_line_.back(), ".!?:") &&
           absl::ascii_islower(line[0]);
  }

  bool AfterHeading() const {
    return last_line_ == "[" || last_line_.ends_with(':') || last_line_.starts_with('#');
  }

  void Open(std::string_view line, size_t begin, size_t indent) {
    const size_t number = NumberLength(line);
    units_.push_back({begin + line.find_first_not_of(kSpacing, number), 0,
                      HasBullet(line) || line[0] == '{', last_line_.empty() || AfterHeading()});
    indent_ = indent;
    labels_.clear();
  }

  // Makes units of the elements of lists within the line, as JSON or Python prints them.
  bool CutLists(std::string_view line, size_t line_end) {
    const size_t before = units_.size();
    const auto cut = [&](size_t at, bool is_item) {
      const size_t begin = line.find_first_not_of(kSpacing, at);
      if (begin == line.npos || line.data() - text_.data() + at <= units_.back().begin) return;
      units_.back().end = line.data() - text_.data() + at;
      units_.push_back({line.data() - text_.data() + begin, line_end, is_item});
    };
    for (size_t at = line.find('['); at != line.npos; at = line.find('[', at)) {
      const std::vector<size_t> starts = ElementsOf(line, at);
      const size_t count = starts.size() - 1;
      const bool is_long = count > 1 && starts.back() - at >= count * kLeastElementBytes;
      for (size_t i = 0; is_long && i <= count; ++i) cut(starts[i], i < count);
      at = starts.back();
    }
    return units_.size() > before;
  }

  const std::string_view text_;
  std::vector<TextUnit> units_;
  std::string_view last_line_;         // without its blanks
  size_t indent_ = 0;                  // of the open unit's first line
  std::set<std::string_view> labels_;  // of its lines
};

}  // namespace

std::vector<TextUnit> CutIntoUnits(std::string_view text) { return UnitCutter(text).Cut(); }

std::vector<TextUnit> CutIntoPieces(std::string_view text, const TextUnit& unit) {
  text = text.substr(0, unit.end);
  std::vector<TextUnit> pieces;
  for (size_t begin = unit.begin, at = begin + 1; at <= text.size() && begin != text.npos; ++at) {
    const std::string_view before = text.substr(0, at);
    const std::string_view rest = text.substr(at);
    const bool ends = rest.empty() || before.ends_with('\n') || before.ends_with("。") ||
                      (rest[0] == ' ' && IsOneOf(before.back(), ".!?)]")) ||
                      (before.ends_with(',') && (rest.starts_with('"') || rest.starts_with(" \"") ||
                                                 rest.starts_with(" '")));
    if (!ends || at <= begin) continue;
    pieces.push_back({begin, at});
    begin = text.find_first_not_of(kSpacing, at);
  }
  return pieces;
}

bool OpensBlock(std::span<const TextUnit> units, size_t index) {
  return index == 0 || units[index].after_gap || units[index].is_item != units[index - 1].is_item;
}

bool UnitPlace::IsApartFrom(const UnitPlace& other) const {
  for (size_t level = 0; level < from_start.size(); ++level) {
    if (from_start[level] != other.from_start[level] && from_end[level] != other.from_end[level])
      return true;
  }
  return false;
}

UnitPlace UnitPlace::OfPiece(size_t index, size_t count) const {
  UnitPlace place = *this;
  place.from_start.back() = index;
  place.from_end.back() = count - 1 - index;
  return place;
}

std::vector<UnitPlace> PlacesOf(std::span<const TextUnit> units) {
  const auto next = [](const std::array<uint8_t, 3>& last, bool in_new_block) {
    return in_new_block ? std::array<uint8_t, 3>{static_cast<uint8_t>(last[0] + 1)}
                        : std::array<uint8_t, 3>{last[0], static_cast<uint8_t>(last[1] + 1)};
  };
  std::vector<UnitPlace> places(units.size());
  for (size_t i = 1; i < units.size(); ++i) {
    const size_t back = units.size() - i;
    places[i].from_start = next(places[i - 1].from_start, OpensBlock(units, i));
    places[back - 1].from_end = next(places[back].from_end, OpensBlock(units, back));
  }
  return places;
}

std::string_view CoreOf(std::string_view unit) {
  return unit.substr(0, unit.find_last_not_of(" \t\r\n,]") + 1);
}

}  // namespace memshift
