// The filters, tests, methods and functions that templates may call.
#pragma once

#include <string_view>

#include "core/text/jinja/value.h"

namespace memshift::jinja {

struct Arguments {
  List positional;  // For all but functions, the first is the subject.
  Dict keywords;

  // Undefined if it was given neither way.
  Value Get(size_t position, std::string_view keyword = "") const;
};

using Builtin = Value (*)(const Arguments&);

// Each gives null for a name that we lack.
Builtin FindFilter(std::string_view name);
Builtin FindTest(std::string_view name);
Builtin FindMethod(std::string_view name);
Builtin FindFunction(std::string_view name);

}  // namespace memshift::jinja
