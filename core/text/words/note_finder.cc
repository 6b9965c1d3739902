#include "core/text/words/note_finder.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace memshift {
namespace {

constexpr int64_t kComparisonsPerByte = 32;
constexpr size_t kBytesPerNote = 256;  // of the maps' own

std::string_view WithoutBlanks(const std::string& text) {
  const absl::string_view core = absl::StripAsciiWhitespace(text);
  return {core.data(), core.size()};
}

size_t HashOfStart(std::string_view text) {
  return std::hash<std::string_view>()(text.substr(0, NoteFinder::kShortestBytes));
}

bool SplitsWord(std::string_view text, size_t at) {
  return at > 0 && at < text.size() && absl::ascii_isalnum(text[at - 1]) &&
         absl::ascii_isalnum(text[at]);
}

size_t BytesOf(const NoteFinder::Note& note) {
  return kBytesPerNote + 2 * note.id.size() + note.text.size();
}

}  // namespace

void NoteFinder::Put(Note note) {
  Remove(note.id);
  if (WithoutBlanks(note.text).size() < kShortestBytes) return;
  const std::string id = note.id;
  const Note& kept = by_id_[id] = std::move(note);
  by_text_.emplace(WithoutBlanks(kept.text), &kept);
  ++starts_[HashOfStart(WithoutBlanks(kept.text))];
  bytes_ += BytesOf(kept);
}

void NoteFinder::Remove(const std::string& id) {
  const auto found = by_id_.find(id);
  if (found == by_id_.end()) return;
  const std::string_view text = WithoutBlanks(found->second.text);
  auto entry = by_text_.lower_bound(text);
  while (entry->second != &found->second) ++entry;
  by_text_.erase(entry);
  if (--starts_[HashOfStart(text)] == 0) starts_.erase(HashOfStart(text));
  bytes_ -= BytesOf(found->second);
  by_id_.erase(found);
}

std::vector<NoteFinder::Match> NoteFinder::Find(std::string_view text) const {
  std::vector<Match> matches;
  int64_t credit = kComparisonsPerByte * text.size();
  size_t free = 0;  // where the last match ends
  for (size_t at = 0; at + kShortestBytes <= text.size(); at = std::max(at + 1, free)) {
    credit += kComparisonsPerByte;
    const std::string_view rest = text.substr(at);
    if (credit < 0 || SplitsWord(text, at) || !starts_.contains(HashOfStart(rest))) continue;
    const Note* const note = LongestAt(rest, credit);
    if (note == nullptr) continue;
    const std::string_view core = WithoutBlanks(note->text);
    const size_t lead = core.data() - note->text.data();
    const bool whole = at >= free + lead && text.substr(at - lead).starts_with(note->text);
    matches.push_back(whole ? Match{at - lead, note->text.size(), note}
                            : Match{at, core.size(), note});
    free = matches.back().start + matches.back().size;
  }
  return matches;
}

// If any note starts the text, the last one that sorts before it does, or shares that note's bytes.
const NoteFinder::Note* NoteFinder::LongestAt(std::string_view text, int64_t& credit) const {
  for (std::string_view sought = text; sought.size() >= kShortestBytes && credit >= 0;) {
    const auto after = by_text_.upper_bound(sought);
    const auto shared_with = [&](std::string_view note) -> size_t {
      return std::ranges::mismatch(note, sought).in1 - note.begin();
    };
    credit -= kShortestBytes + (after == by_text_.end() ? 0 : shared_with(after->first));
    if (after == by_text_.begin()) break;
    const auto& [core, note] = *std::prev(after);
    const size_t shared = shared_with(core);
    credit -= shared;
    if (shared == core.size() && !SplitsWord(text, shared)) return note;
    sought = sought.substr(0, std::min(shared, core.size() - 1));
  }
  return nullptr;
}

}  // namespace memshift
