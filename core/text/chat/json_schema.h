// What a client's JSON schema says, and how much of it a grammar can hold an answer to.
#pragma once

#include <set>
#include <string>

#include "core/text/chat/ordered_json.h"

namespace memshift {

inline constexpr size_t kMostSchemaBytes = 128 << 10;
inline constexpr int kMostSchemaDepth = 32;  // of schemas within schemas
inline constexpr size_t kMostPatternBytes = 512;
inline constexpr int kMostPatternLength = 1000;  // with its counts multiplied out
inline constexpr int kMostRepeats = 10'000;      // the least length or count that may be asked for

// As a schema names it. Every number is a "number".
std::string TypeOf(const OrderedJson& value);

// The types that a field of an object's schema may have. Empty if it does not say.
std::set<std::string> TypesOfField(const OrderedJson& schema, const std::string& field);

// Whether the field's schema may ask more of a string than that it is one.
bool LimitsString(const OrderedJson& schema, const std::string& field);

// A schema in the form that XGrammar holds in full, and of which every value fits the given one.
// INVALID_ARGUMENT names a limit above, or a keyword that no grammar can hold. Unless `strict`,
// such a keyword is left out.
absl::StatusOr<OrderedJson> SchemaForGrammar(const OrderedJson& schema, bool strict);

absl::Status CheckPattern(const std::string& pattern);

}  // namespace memshift
