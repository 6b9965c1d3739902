// A tag names something that cached KV has attended to, and that may be taken back.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace memshift {

using TagTest = std::function<bool(const std::string& tag)>;

// Says that the KV from `position` on depends on the tag.
struct Dependency {
  int position;
  std::string tag;
};

// Those keys of a map that pass.
template <typename Map>
std::vector<std::string> TagsWhere(const Map& by_tag, const TagTest& test) {
  std::vector<std::string> tags;
  for (const auto& [tag, value] : by_tag) {
    if (test(tag)) tags.push_back(tag);
  }
  return tags;
}

}  // namespace memshift
