#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/text/jinja/text.h"

namespace memshift::jinja {

class Value;
struct None {};
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Text, Value>>;  // In insertion order. Keys are strings.

// A template's value, with Python's meaning. Copies are cheap and share their contents, which are
// immutable except in a namespace. Accessors throw Error on the wrong kind.
class Value {
 public:
  enum Kind { kUndefined, kNone, kBoolean, kInteger, kFloat, kString, kList, kDict, kNamespace };

  Value() = default;
  // NOLINTBEGIN(google-explicit-constructor): each is the same thing as a Value.
  Value(None none) : data_(none) {}
  Value(bool boolean) : data_(boolean) {}
  Value(int64_t integer) : data_(integer) {}
  Value(double number) : data_(number) {}
  Value(Text text);
  Value(List list);
  Value(Dict dict);
  // NOLINTEND(google-explicit-constructor)
  Value(const char*) = delete;  // It would turn into a bool, and has no origin.

  static Value Namespace(Dict fields);

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is(Kind other) const { return kind() == other; }
  bool is_null() const { return is(kUndefined) || is(kNone); }
  bool is_number() const { return is(kBoolean) || is(kInteger) || is(kFloat); }
  std::string_view kind_name() const;

  int64_t integer() const;
  double number() const;
  const Text& text() const;
  const std::string& bytes() const { return text().bytes(); }
  const List& list() const;
  const Dict& dict() const;
  Dict& namespace_fields() const;

  bool IsTrue() const;

  // A field of a dict or namespace. Undefined if there is none; an error on an undefined value.
  Value Field(std::string_view name) const;

  // What a loop visits: items, keys or characters.
  List Items() const;

  bool operator==(const Value& other) const;

 private:
  void Require(Kind expected) const;

  // In the order of Kind.
  std::variant<std::monostate, None, bool, int64_t, double, std::shared_ptr<const Text>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, std::shared_ptr<Dict>>
      data_;
};

const Value* Find(const Dict& dict, std::string_view key);
void Set(Dict& dict, const Text& key, Value value);

// Sets a key that we or the template chose.
inline void Set(Dict& dict, std::string_view key, Value value) {
  Set(dict, Text(key, kTemplate), std::move(value));
}

}  // namespace memshift::jinja
