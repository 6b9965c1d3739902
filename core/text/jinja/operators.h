// Python's operators on template values. Each throws Error on operands of the wrong kind.
#pragma once

#include <string_view>

#include "core/text/jinja/value.h"

namespace memshift::jinja {

// One of + - * / // % ~ == != < <= > >= in.
Value ApplyOperator(std::string_view symbol, const Value& left, const Value& right);

// value[key], or undefined if there is no such item.
Value Subscript(const Value& value, const Value& key);

// value[start:stop:step]. A bound that was left out is none.
Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step);

}  // namespace memshift::jinja
