#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/text/json_prefix.h"

namespace memshift {

// Keeps an answer to one JSON object, or to one call with any object as its arguments.
class JsonConstraint {
 public:
  JsonConstraint() = default;
  JsonConstraint(const std::vector<std::string>& tools, const std::string& arguments_key);

  bool Allows(std::string_view bytes) const;
  void Push(std::string_view bytes);  // that it allows
  bool complete() const { return state_.object.complete() && (heads_.empty() || state_.closed); }

 private:
  static constexpr int kMostBlanks = 32;

  struct State {
    // The heads that start with what is written lie from `first_head` on.
    size_t first_head = 0;
    size_t written = 0;
    JsonPrefix object{kMostBlanks};
    bool closed = false;
  };

  bool Advance(State& state, char byte) const;

  std::vector<std::string> heads_;  // sorted; each is a call's text before its arguments
  State state_;
};

}  // namespace memshift
