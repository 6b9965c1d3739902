// A tag names something that a cached value was made from, and that may be taken back.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace memshift {

// Picks tags. Only those that start with `prefix` are asked about, so that taking back one
// tenant's note costs nothing for the others' tags.
struct TagTest {
  bool operator()(const std::string& tag) const { return tag.starts_with(prefix) && passes(tag); }

  std::string prefix;
  std::function<bool(const std::string& tag)> passes = [](const std::string&) { return true; };
};

// Says that the KV from `position` on depends on the tag.
struct Dependency {
  int position;
  std::string tag;
};

// The keys of an ordered map that pass.
template <typename Map>
std::vector<std::string> KeysWhere(const Map& map, const TagTest& test) {
  std::vector<std::string> keys;
  for (auto next = map.lower_bound(test.prefix);
       next != map.end() && next->first.starts_with(test.prefix); ++next) {
    if (test.passes(next->first)) keys.push_back(next->first);
  }
  return keys;
}

// Which entries of a cache have each tag. Its owner locks it.
template <typename Entry>
class TagIndex {
 public:
  void Add(const std::string& tag, const Entry& entry) { by_tag_[tag].insert(entry); }
  void Remove(const std::string& tag, const Entry& entry) {
    const auto found = by_tag_.find(tag);
    found->second.erase(entry);
    if (found->second.empty()) by_tag_.erase(found);
  }
  // Any entry that has the tag, or null.
  const Entry* Find(const std::string& tag) const {
    const auto found = by_tag_.find(tag);
    return found == by_tag_.end() ? nullptr : &*found->second.begin();
  }
  std::vector<std::string> Where(const TagTest& test) const { return KeysWhere(by_tag_, test); }

 private:
  std::map<std::string, absl::flat_hash_set<Entry>> by_tag_;
};

}  // namespace memshift
