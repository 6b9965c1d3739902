#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

namespace memshift {

inline constexpr int kMostOrderedDepth = 32;
inline constexpr int kMostOrderedFields = 1024;  // of one object: each is compared with all others

// A client's JSON with its fields in their order, as a prompt must show them. Of a top-level
// object, only the field `only` is read, unless that is empty. Nothing if it is broken, or past a
// limit above.
std::optional<nlohmann::ordered_json> ParseInOrder(std::string_view text,
                                                   std::string_view only = {});

}  // namespace memshift
