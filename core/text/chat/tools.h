// Tools, and calls of them.
#pragma once

#include <string>

#include "core/text/chat/ordered_json.h"

namespace memshift {

struct Tool {
  std::string name;
  OrderedJson parameters;  // a JSON schema
  bool strict = false;     // Its calls must fit that.
};

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON, or else taken as text
};

}  // namespace memshift
