#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace memshift {

// Finds known notes inside a text. Adding or removing one costs its own length. One thread may
// write, or any number read.
class NoteFinder {
 public:
  // A shorter note is not looked for: it would be found by chance, and save nothing.
  static constexpr size_t kShortestBytes = 32;

  struct Note {
    std::string id;
    std::string etag;
    std::string text;
  };
  struct Match {
    size_t start;
    size_t size;
    const Note* note;  // valid until the next write
  };

  void Put(Note note);
  void Remove(const std::string& id);

  // From the left, the longest note at each place, as whole words and without overlaps. The blanks
  // around a note need not be there. Compares a bounded number of bytes for each of the text's, so
  // where many notes almost match in one place after another, some places are passed over.
  std::vector<Match> Find(std::string_view text) const;

  size_t bytes() const { return bytes_; }

 private:
  const Note* LongestAt(std::string_view text, int64_t& credit) const;

  std::map<std::string, Note> by_id_;
  // The keys lie in `by_id_`, and are without the blanks around a text.
  std::multimap<std::string_view, const Note*> by_text_;
  absl::flat_hash_map<size_t, int> starts_;  // how many notes begin with bytes of this hash
  size_t bytes_ = 0;
};

}  // namespace memshift
