#include "core/text/chat/ordered_json.h"

#include <array>

namespace memshift {

std::optional<nlohmann::ordered_json> ParseInOrder(std::string_view text, std::string_view only) {
  using Json = nlohmann::ordered_json;
  using Event = Json::parse_event_t;
  std::array<int, kMostOrderedDepth + 2> fields{};  // of the open object, by its fields' depth
  bool wanted = true;
  bool too_large = false;
  const auto keeps = [&](int depth, Event event, Json& parsed) {
    if (event == Event::key && depth == 1 && !only.empty()) {
      wanted = parsed.get_ref<const std::string&>() == only;
    }
    if (!wanted) return depth == 0;
    too_large |= depth > kMostOrderedDepth;
    if (too_large) return false;
    if (event == Event::object_start) fields[depth + 1] = 0;
    too_large = event == Event::key && ++fields[depth] > kMostOrderedFields;
    return !too_large;
  };
  Json json = Json::parse(text, keeps, /*allow_exceptions=*/false);
  if (too_large || json.is_discarded()) return std::nullopt;
  return json;
}

}  // namespace memshift
