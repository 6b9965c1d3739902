#include "core/text/jinja/operators.h"

#include <algorithm>
#include <compare>

#include "core/text/jinja/error.h"
#include "core/text/jinja/printing.h"

namespace memshift::jinja {
namespace {

bool Contains(const Value& container, const Value& item) {
  if (container.is(Value::kUndefined)) return false;
  if (container.is(Value::kString)) {
    return container.bytes().find(item.bytes()) != std::string::npos;
  }
  if (container.is(Value::kDict)) {
    return item.is(Value::kString) && Find(container.dict(), item.bytes()) != nullptr;
  }
  return std::ranges::find(container.list(), item) != container.list().end();
}

Value Concatenate(Text left, const Text& right) {
  left.Append(right);
  return left;
}

Value IntegerArithmetic(std::string_view symbol, int64_t left, int64_t right) {
  int64_t result = 0;
  bool overflow = false;
  if (symbol == "+") {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (symbol == "-") {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (symbol == "*") {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (left == INT64_MIN) {
    overflow = true;
  } else {
    // Python rounds the quotient down, and C++ towards zero.
    const bool adjust = left % right != 0 && (left < 0) != (right < 0);
    result = symbol == "%" ? left % right + (adjust ? right : 0) : left / right - (adjust ? 1 : 0);
  }
  if (overflow) Fail("integer overflow in '{}'", symbol);
  return result;
}

Value Arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number()) {
    Fail("cannot apply '{}' to {} and {}", symbol, left.kind_name(), right.kind_name());
  }
  if ((symbol[0] == '/' || symbol == "%") && right.number() == 0) Fail("division by zero");
  if (symbol == "/") return left.number() / right.number();
  if (left.is(Value::kFloat) || right.is(Value::kFloat)) {
    if (symbol == "+") return left.number() + right.number();
    if (symbol == "-") return left.number() - right.number();
    if (symbol == "*") return left.number() * right.number();
  }
  return IntegerArithmetic(symbol, left.integer(), right.integer());
}

}  // namespace

Value ApplyOperator(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return left == right;
  if (symbol == "!=") return left != right;
  if (symbol == "in") return Contains(right, left);
  if (symbol == "~") return Concatenate(ToText(left), ToText(right));
  if (symbol[0] == '<' || symbol[0] == '>') {
    const std::partial_ordering order =
        left.is(Value::kString) ? left.bytes() <=> right.bytes() : left.number() <=> right.number();
    if (std::is_eq(order)) return symbol.ends_with('=');
    return symbol[0] == '<' ? std::is_lt(order) : std::is_gt(order);
  }
  if (symbol == "+" && left.is(Value::kString)) return Concatenate(left.text(), right.text());
  if (symbol == "+" && left.is(Value::kList)) {
    List both = left.list();
    both.insert(both.end(), right.list().begin(), right.list().end());
    return both;
  }
  return Arithmetic(symbol, left, right);
}

Value Subscript(const Value& value, const Value& key) {
  if (key.is(Value::kString)) return value.Field(key.bytes());
  if (value.is(Value::kUndefined)) Fail("cannot index an undefined value");
  if (value.is(Value::kString)) return Subscript(value.Items(), key);
  if (!value.is(Value::kList) || !key.is(Value::kInteger)) return {};
  const int64_t size = std::ssize(value.list());
  const int64_t index = key.integer() < 0 ? key.integer() + size : key.integer();
  return index >= 0 && index < size ? value.list()[index] : Value();
}

Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  const bool is_string = value.is(Value::kString);
  const auto offsets = is_string ? value.text().CharacterOffsets() : std::vector<size_t>();
  const int64_t size = is_string ? std::ssize(offsets) - 1 : std::ssize(value.list());
  const int64_t stride = step.is_null() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) Fail("a slice's step cannot be zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (given.is_null()) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, high);
  };
  const int64_t first = bound(start, stride > 0 ? low : high);
  const int64_t last = bound(stop, stride > 0 ? high : low);
  // Taken in one piece, so that the memories inside stay whole.
  if (is_string && stride == 1) return value.text().Range(offsets[first], offsets[last]);

  Text characters;
  List items;
  for (int64_t i = first; stride > 0 ? i < last : i > last; i += stride) {
    if (is_string) {
      characters.AppendRange(value.text(), offsets[i], offsets[i + 1]);
    } else {
      items.push_back(value.list()[i]);
    }
  }
  return is_string ? Value(std::move(characters)) : Value(std::move(items));
}

}  // namespace memshift::jinja
