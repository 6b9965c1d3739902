// JSON as a prompt must show it: its fields in their order, and its numbers with all their digits.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace memshift {

// A number with more digits than 64 bits hold is a binary value, whose bytes are its text.
using OrderedJson = nlohmann::ordered_json;

inline constexpr int kMostJsonDepth = 64;

// INVALID_ARGUMENT says what is wrong and where, and quotes none of the text.
absl::StatusOr<OrderedJson> ParseInOrder(std::string_view text);

// With no blanks. Bytes that are no UTF-8 become U+FFFD.
std::string DumpInOrder(const OrderedJson& value);

// Null if `object` is none, or lacks the field.
const OrderedJson& FieldOf(const OrderedJson& object, std::string_view name);

// A JSON value's own empty() is false of every string.
inline bool IsEmptyString(const OrderedJson& value) {
  return value.is_string() && value.get_ref<const std::string&>().empty();
}

// A value that DumpInOrder writes as this text, which must be JSON.
inline OrderedJson Verbatim(std::string_view text) {
  return OrderedJson::binary({text.begin(), text.end()});
}

}  // namespace memshift
