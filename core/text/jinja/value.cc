#include "core/text/jinja/value.h"

#include <algorithm>
#include <array>

#include "core/text/jinja/error.h"

namespace memshift::jinja {
namespace {

constexpr std::array<std::string_view, 9> kKindNames = {
    "an undefined value", "none",   "a boolean", "an integer", "a float",
    "a string",           "a list", "a dict",    "a namespace"};

}  // namespace

Value::Value(Text text) : data_(std::make_shared<const Text>(std::move(text))) {}
Value::Value(List list) : data_(std::make_shared<const List>(std::move(list))) {}
Value::Value(Dict dict) : data_(std::make_shared<const Dict>(std::move(dict))) {}

Value Value::Namespace(Dict fields) {
  Value value;
  value.data_.emplace<kNamespace>(std::make_shared<Dict>(std::move(fields)));
  return value;
}

std::string_view Value::kind_name() const { return kKindNames[kind()]; }

void Value::Require(Kind expected) const {
  if (!is(expected)) Fail("expected {}, found {}", kKindNames[expected], kind_name());
}

int64_t Value::integer() const {
  if (is(kBoolean)) return std::get<kBoolean>(data_) ? 1 : 0;
  Require(kInteger);
  return std::get<kInteger>(data_);
}

double Value::number() const {
  return is(kFloat) ? std::get<kFloat>(data_) : static_cast<double>(integer());
}

const Text& Value::text() const {
  Require(kString);
  return *std::get<kString>(data_);
}

const List& Value::list() const {
  Require(kList);
  return *std::get<kList>(data_);
}

const Dict& Value::dict() const {
  Require(kDict);
  return *std::get<kDict>(data_);
}

Dict& Value::namespace_fields() const {
  Require(kNamespace);
  return *std::get<kNamespace>(data_);
}

bool Value::IsTrue() const {
  if (is_number()) return number() != 0;
  if (is(kString)) return !bytes().empty();
  if (is(kList)) return !list().empty();
  if (is(kDict)) return !dict().empty();
  return is(kNamespace);
}

Value Value::Field(std::string_view name) const {
  if (is(kUndefined)) Fail("cannot read '{}' of an undefined value", name);
  if (!is(kDict) && !is(kNamespace)) return {};
  const Value* field = Find(is(kDict) ? dict() : namespace_fields(), name);
  return field == nullptr ? Value() : *field;
}

List Value::Items() const {
  List items;
  if (is(kDict)) {
    for (const auto& entry : dict()) items.emplace_back(entry.first);
  } else if (is(kString)) {
    const std::vector<size_t> offsets = text().CharacterOffsets();
    for (size_t i = 1; i < offsets.size(); ++i) {
      items.emplace_back(text().Range(offsets[i - 1], offsets[i]));
    }
  } else if (!is(kUndefined)) {
    items = list();
  }
  return items;
}

bool Value::operator==(const Value& other) const {
  if (is_number() && other.is_number()) {
    return is(kFloat) || other.is(kFloat) ? number() == other.number()
                                          : integer() == other.integer();
  }
  if (kind() != other.kind()) return false;
  if (is(kString)) return bytes() == other.bytes();
  if (is(kList)) return list() == other.list();
  if (is(kNamespace)) return &namespace_fields() == &other.namespace_fields();
  if (!is(kDict)) return true;
  return dict().size() == other.dict().size() &&
         std::ranges::all_of(dict(), [&](const auto& entry) {
           return entry.second == other.Field(entry.first.bytes());
         });
}

const Value* Find(const Dict& dict, std::string_view key) {
  for (const auto& [name, value] : dict) {
    if (name.bytes() == key) return &value;
  }
  return nullptr;
}

void Set(Dict& dict, const Text& key, Value value) {
  for (auto& [name, old_value] : dict) {
    if (name.bytes() != key.bytes()) continue;
    old_value = std::move(value);
    return;
  }
  dict.emplace_back(key, std::move(value));
}

}  // namespace memshift::jinja
