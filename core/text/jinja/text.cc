#include "core/text/jinja/text.h"

#include <algorithm>

#include "core/text/unicode.h"

namespace memshift::jinja {

bool IsSpace(char32_t code) { return IsWhitespace(code) || (code >= 0x1C && code <= 0x1F); }

void Text::Append(std::string_view bytes, Origin origin) {
  if (bytes.empty()) return;
  bytes_ += bytes;
  // The same memory twice in a row stays two runs.
  if (origin < 0 && !runs_.empty() && runs_.back().origin == origin) runs_.pop_back();
  runs_.push_back({bytes_.size(), origin});
}

std::vector<Text::Run>::const_iterator Text::RunAt(size_t offset) const {
  return std::ranges::upper_bound(runs_, offset, {}, &Run::end);
}

void Text::AppendRange(const Text& other, size_t begin, size_t end) {
  for (auto run = other.RunAt(begin); begin < end; ++run) {
    const size_t run_begin = run == other.runs_.begin() ? 0 : (run - 1)->end;
    const size_t stop = std::min(end, run->end);
    const bool cuts_memory = run->origin >= 0 && (begin > run_begin || stop < run->end);
    Append(std::string_view(other.bytes_).substr(begin, stop - begin),
           cuts_memory ? kClient : run->origin);
    begin = stop;
  }
}

Text Text::Range(size_t begin, size_t end) const {
  Text range;
  range.AppendRange(*this, begin, end);
  return range;
}

std::vector<size_t> Text::CharacterOffsets() const {
  std::vector<size_t> offsets;
  for (size_t at = 0; at < size(); ++at) {
    if ((bytes_[at] & 0xC0) != 0x80) offsets.push_back(at);
  }
  offsets.push_back(size());
  return offsets;
}

Text Text::Strip(bool left, bool right, const std::string* characters) const {
  const std::string_view view = bytes_;
  const auto drops = [&](size_t at, const Utf8Character& character) {
    if (OriginAt(at) >= 0) return false;
    if (characters == nullptr) return IsSpace(character.code);
    return characters->find(view.substr(at, character.size)) != std::string::npos;
  };
  size_t begin = 0;
  size_t end = size();
  while (left && begin < end) {
    const Utf8Character first = FirstCharacter(view.substr(begin));
    if (!drops(begin, first)) break;
    begin += first.size;
  }
  while (right && begin < end) {
    const Utf8Character last = LastCharacter(view.substr(0, end));
    if (!drops(end - last.size, last)) break;
    end -= last.size;
  }
  return Range(begin, end);
}

}  // namespace memshift::jinja
