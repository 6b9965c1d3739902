#include "services/worker/json_constraint.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/status.h"

namespace memshift {

JsonConstraint::JsonConstraint(const std::vector<std::string>& tools,
                               const std::string& arguments_key) {
  for (const std::string& tool : tools) {
    heads_.push_back(
        fmt::format(R"({{"name": {}, "{}":)", nlohmann::json(tool).dump(), arguments_key));
  }
  std::ranges::sort(heads_);
}

bool JsonConstraint::Allows(std::string_view bytes) const {
  State state = state_;
  return !bytes.empty() &&
         std::ranges::all_of(bytes, [&](char byte) { return Advance(state, byte); });
}

void JsonConstraint::Push(std::string_view bytes) {
  for (const char byte : bytes) Advance(state_, byte);
}

bool JsonConstraint::Advance(State& state, char byte) const {
  if (!heads_.empty() && state.written < heads_[state.first_head].size()) {
    const auto written = std::string_view(heads_[state.first_head]).substr(0, state.written);
    while (heads_[state.first_head][state.written] != byte) {
      ++state.first_head;
      if (state.first_head == heads_.size() || !heads_[state.first_head].starts_with(written)) {
        return false;
      }
    }
    ++state.written;
    return true;
  }
  if (!state.object.complete()) return state.object.Push(byte);
  if (heads_.empty() || state.closed) return IsJsonBlank(byte);
  return state.closed = byte == '}';
}

}  // namespace memshift
