#include "core/text/template/marks.h"

namespace memshift {
namespace {

// A mark is its kind, and then its number in base 4.
constexpr unsigned char kZero = 0xF8;
constexpr unsigned char kOpens = 0xFC;
constexpr unsigned char kCloses = 0xFD;
constexpr int kDigits = 12;

}  // namespace

std::string Marked(std::string_view text, int number) {
  std::string digits;
  for (int i = kDigits; i-- > 0;) digits += static_cast<char>(kZero + (number >> 2 * i & 3));
  return static_cast<char>(kOpens) + digits + std::string(text) + static_cast<char>(kCloses) +
         digits;
}

std::vector<Mark> TakeMarks(MixedText& text) {
  std::vector<Mark> marks;
  Mark open{};
  int missing = 0;  // of its digits
  size_t kept = 0;
  for (size_t at = 0; at < text.bytes.size(); ++at) {
    const unsigned char byte = text.bytes[at];
    if (byte < kZero) {
      missing = 0;
      text.trusted[kept] = text.trusted[at];
      text.bytes[kept++] = byte;
    } else if (byte >= kOpens) {
      open = {kept, 0, byte == kOpens};
      missing = kDigits;
    } else if (missing > 0) {
      open.number = open.number * 4 + (byte - kZero);
      if (--missing == 0) marks.push_back(open);
    }
  }
  text.bytes.resize(kept);
  text.trusted.resize(kept);
  return marks;
}

std::vector<MarkedSpan> PairMarks(const std::vector<Mark>& marks) {
  std::vector<MarkedSpan> spans;
  for (size_t i = 1; i < marks.size(); ++i) {
    const Mark& first = marks[i - 1];
    if (first.opens && !marks[i].opens && first.number == marks[i].number)
      spans.push_back({first.offset, marks[i].offset, first.number});
  }
  return spans;
}

}  // namespace memshift
