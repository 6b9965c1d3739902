#include "core/text/jinja/builtins.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <map>

#include "core/text/jinja/error.h"
#include "core/text/jinja/operators.h"
#include "core/text/jinja/printing.h"

namespace memshift::jinja {
namespace {

using Table = std::map<std::string_view, Builtin>;

constexpr int64_t kMaxRange = 100'000;  // The limit of Jinja's sandbox.
constexpr int64_t kMaxIndent = 64;

Builtin Lookup(const Table& table, std::string_view name) {
  const auto entry = table.find(name);
  return entry == table.end() ? nullptr : entry->second;
}

template <bool kLeft, bool kRight>
Value Strip(const Arguments& args) {
  const Value characters = args.Get(1, "chars");
  return ToText(args.Get(0))
      .Strip(kLeft, kRight, characters.is_null() ? nullptr : &characters.bytes());
}

List SplitText(const Text& text, const Value& separator, const Value& limit) {
  if (separator.is_null() || separator.bytes().empty()) {
    Refuse("split or replace with no separator");
  }
  List pieces;
  size_t done = 0;
  while (limit.is_null() || std::ssize(pieces) != limit.integer()) {
    const size_t at = text.bytes().find(separator.bytes(), done);
    if (at == std::string::npos) break;
    pieces.emplace_back(text.Range(done, at));
    done = at + separator.bytes().size();
  }
  pieces.emplace_back(text.Range(done, text.size()));
  return pieces;
}

Value JoinItems(const List& items, const Text& separator) {
  Text joined;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) joined.Append(separator);
    joined.Append(ToText(items[i]));
  }
  return joined;
}

Value Split(const Arguments& args) {
  return SplitText(args.Get(0).text(), args.Get(1, "sep"), args.Get(2, "maxsplit"));
}

Value Replace(const Arguments& args) {
  return JoinItems(SplitText(ToText(args.Get(0)), args.Get(1), args.Get(3, "count")),
                   args.Get(2).text());
}

Value Join(const Arguments& args) {
  if (!args.Get(2, "attribute").is_null()) Refuse("join with an attribute");
  return JoinItems(args.Get(0).Items(), ToText(args.Get(1, "d")));
}

Value Length(const Arguments& args) {
  const Value subject = args.Get(0);
  if (subject.is(Value::kList)) return std::ssize(subject.list());
  if (subject.is(Value::kString)) return std::ssize(subject.text().CharacterOffsets()) - 1;
  return std::ssize(subject.Items());
}

Value Pairs(const Arguments& args) {
  const Value subject = args.Get(0);
  List pairs;
  if (subject.is(Value::kUndefined)) return pairs;
  for (const auto& [key, value] : subject.dict()) pairs.emplace_back(List{key, value});
  return pairs;
}

Value Get(const Arguments& args) {
  const Value subject = args.Get(0);
  if (const Value* value = Find(subject.dict(), args.Get(1).bytes())) return *value;
  return args.positional.size() > 2 ? args.Get(2) : None{};
}

Value Default(const Arguments& args) {
  Value subject = args.Get(0);
  const bool missing =
      args.Get(2, "boolean").IsTrue() ? !subject.IsTrue() : subject.is(Value::kUndefined);
  if (!missing) return subject;
  const Value fallback = args.Get(1, "default_value");
  return fallback.is(Value::kUndefined) ? Text() : fallback;
}

Value JsonFilter(const Arguments& args) {
  if (args.Get(1, "ensure_ascii").IsTrue()) Refuse("tojson with ensure_ascii");
  if (!args.Get(3, "separators").is_null()) Refuse("tojson with separators");
  if (args.Get(4, "sort_keys").IsTrue()) Refuse("tojson with sort_keys");
  const Value indent = args.Get(2, "indent");
  if (indent.is_null()) return ToJson(args.Get(0), std::nullopt);
  return ToJson(args.Get(0), std::clamp<int64_t>(indent.integer(), 0, kMaxIndent));
}

// select, reject, selectattr and rejectattr: subject, [attribute], [test, its arguments].
template <bool kKeep, bool kByAttribute>
Value Select(const Arguments& args) {
  const size_t test_position = kByAttribute ? 2 : 1;
  Builtin test = [](const Arguments& item) -> Value { return item.Get(0).IsTrue(); };
  if (const Value name = args.Get(test_position); !name.is_null()) {
    test = FindTest(name.bytes());
    if (test == nullptr) Refuse("test '" + name.bytes() + "'");
  }
  List kept;
  if (!args.Get(0).IsTrue()) return kept;
  for (const Value& item : args.Get(0).Items()) {
    const Value subject = kByAttribute ? Subscript(item, args.Get(1)) : item;
    if (test({{subject, args.Get(test_position + 1)}}).IsTrue() == kKeep) kept.push_back(item);
  }
  return kept;
}

Value MapAttribute(const Arguments& args) {
  const Value* attribute = Find(args.keywords, "attribute");
  if (attribute == nullptr || args.keywords.size() > 1) Refuse("map other than map(attribute=...)");
  List mapped;
  for (const Value& item : args.Get(0).Items()) mapped.push_back(Subscript(item, *attribute));
  return mapped;
}

Value Range(const Arguments& args) {
  const bool has_start = args.positional.size() > 1;
  const int64_t stop = args.Get(has_start ? 1 : 0).integer();
  const int64_t step = args.positional.size() > 2 ? args.Get(2).integer() : 1;
  if (step == 0) Fail("a range's step cannot be zero");
  List numbers;
  for (int64_t i = has_start ? args.Get(0).integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (numbers.size() == kMaxRange) Fail("a range is longer than {}", kMaxRange);
    numbers.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return numbers;
}

Value FormatNow(const Arguments& args) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> buffer{};
  const size_t size =
      std::strftime(buffer.data(), buffer.size(), args.Get(0).bytes().c_str(), &local);
  // Nothing proves that the format was the template's.
  return Text({buffer.data(), size}, kClient);
}

template <Value::Kind... kKinds>
Value IsKind(const Arguments& args) {
  return (args.Get(0).is(kKinds) || ...);
}

template <bool kExpected>
Value IsBoolean(const Arguments& args) {
  return args.Get(0).is(Value::kBoolean) && args.Get(0).IsTrue() == kExpected;
}

Value Equal(const Arguments& args) { return args.Get(0) == args.Get(1); }

}  // namespace

Value Arguments::Get(size_t position, std::string_view keyword) const {
  if (position < positional.size()) return positional[position];
  const Value* value = Find(keywords, keyword);
  return value == nullptr ? Value() : *value;
}

Builtin FindFilter(std::string_view name) {
  static const Table kFilters = {
      {"count", Length},
      {"default", Default},
      {"first", [](const Arguments& a) { return Subscript(a.Get(0).Items(), int64_t{0}); }},
      {"items", Pairs},
      {"join", Join},
      {"last", [](const Arguments& a) { return Subscript(a.Get(0).Items(), int64_t{-1}); }},
      {"length", Length},
      {"list", [](const Arguments& a) -> Value { return a.Get(0).Items(); }},
      {"map", MapAttribute},
      {"reject", Select<false, false>},
      {"rejectattr", Select<false, true>},
      {"replace", Replace},
      {"select", Select<true, false>},
      {"selectattr", Select<true, true>},
      {"string", [](const Arguments& a) -> Value { return ToText(a.Get(0)); }},
      {"tojson", JsonFilter},
      {"trim", Strip<true, true>},
  };
  return Lookup(kFilters, name);
}

Builtin FindTest(std::string_view name) {
  constexpr Builtin kIsIterable =
      IsKind<Value::kUndefined, Value::kString, Value::kList, Value::kDict>;
  static const Table kTests = {
      {"==", Equal},
      {"boolean", IsKind<Value::kBoolean>},
      {"defined", [](const Arguments& a) -> Value { return !a.Get(0).is(Value::kUndefined); }},
      {"eq", Equal},
      {"equalto", Equal},
      {"false", IsBoolean<false>},
      {"float", IsKind<Value::kFloat>},
      {"in", [](const Arguments& a) { return ApplyOperator("in", a.Get(0), a.Get(1)); }},
      {"integer", IsKind<Value::kInteger>},
      {"iterable", kIsIterable},
      {"mapping", IsKind<Value::kDict>},
      {"ne", [](const Arguments& a) -> Value { return a.Get(0) != a.Get(1); }},
      {"none", IsKind<Value::kNone>},
      {"number", [](const Arguments& a) -> Value { return a.Get(0).is_number(); }},
      {"sequence", kIsIterable},
      {"string", IsKind<Value::kString>},
      {"true", IsBoolean<true>},
      {"undefined", IsKind<Value::kUndefined>},
  };
  return Lookup(kTests, name);
}

Builtin FindMethod(std::string_view name) {
  static const Table kMethods = {
      {"endswith",
       [](const Arguments& a) -> Value { return a.Get(0).bytes().ends_with(a.Get(1).bytes()); }},
      {"get", Get},
      {"items", Pairs},
      {"keys", [](const Arguments& a) -> Value { return a.Get(0).Items(); }},
      {"lstrip", Strip<true, false>},
      {"replace", Replace},
      {"rstrip", Strip<false, true>},
      {"split", Split},
      {"startswith",
       [](const Arguments& a) -> Value { return a.Get(0).bytes().starts_with(a.Get(1).bytes()); }},
      {"strip", Strip<true, true>},
  };
  return Lookup(kMethods, name);
}

Builtin FindFunction(std::string_view name) {
  static const Table kFunctions = {
      {"namespace", [](const Arguments& a) { return Value::Namespace(a.keywords); }},
      {"raise_exception",
       [](const Arguments& a) -> Value { Fail("{}", ToText(a.Get(0)).bytes()); }},
      {"range", Range},
      {"strftime_now", FormatNow},
  };
  return Lookup(kFunctions, name);
}

}  // namespace memshift::jinja
