// Values as text. A string keeps its origins through quoting and escaping.
#pragma once

#include <optional>

#include "core/text/jinja/value.h"

namespace memshift::jinja {

// Python's str().
Text ToText(const Value& value);

// Python's json.dumps(value, ensure_ascii=False, indent=indent).
Text ToJson(const Value& value, std::optional<int> indent);

}  // namespace memshift::jinja
