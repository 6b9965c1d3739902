#include "services/memory_store/search/metadata_filter.h"

#include <utf8proc.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "proto/limits.h"

namespace memshift {
namespace {

using Json = nlohmann::json;
using Comparison = bool (*)(const Json& value, const Json& operand);

bool AreOrdered(const Json& a, const Json& b) {
  return (a.is_number() && b.is_number()) || (a.is_string() && b.is_string());
}

bool HasItem(const Json& list, const Json& item) {
  return list.is_array() && std::find(list.begin(), list.end(), item) != list.end();
}

// A list is among the operands if any of its items is.
bool IsAmong(const Json& value, const Json& operands) {
  const auto is_operand = [&](const Json& item) { return HasItem(operands, item); };
  return is_operand(value) ||
         (value.is_array() && std::any_of(value.begin(), value.end(), is_operand));
}

bool Contains(const Json& value, const Json& operand) {
  if (!value.is_string() || !operand.is_string()) return HasItem(value, operand);
  return value.get_ref<const std::string&>().find(operand.get_ref<const std::string&>()) !=
         std::string::npos;
}

Json FoldedCase(Json value) {
  if (value.is_array())
    std::transform(value.begin(), value.end(), value.begin(),
                   [](const Json& item) { return item.is_string() ? FoldedCase(item) : item; });
  if (!value.is_string()) return value;
  const std::unique_ptr<uint8_t, void (*)(void*)> folded(
      utf8proc_NFKC_Casefold(
          reinterpret_cast<const uint8_t*>(value.get_ref<const std::string&>().c_str())),
      std::free);
  return folded ? Json(reinterpret_cast<const char*>(folded.get())) : value;
}

struct Operator {
  std::string_view name;
  Comparison holds;
  bool is_negated = false;  // It then holds for a missing field.
};

constexpr Comparison kEquals = [](const Json& a, const Json& b) { return a == b; };
constexpr Operator kOperators[] = {
    {"eq", kEquals},
    {"ne", kEquals, true},
    {"gt", [](const Json& a, const Json& b) { return AreOrdered(a, b) && a > b; }},
    {"gte", [](const Json& a, const Json& b) { return AreOrdered(a, b) && a >= b; }},
    {"lt", [](const Json& a, const Json& b) { return AreOrdered(a, b) && a < b; }},
    {"lte", [](const Json& a, const Json& b) { return AreOrdered(a, b) && a <= b; }},
    {"in", IsAmong},
    {"nin", IsAmong, true},
    {"contains", Contains},
    {"icontains",
     [](const Json& a, const Json& b) { return Contains(FoldedCase(a), FoldedCase(b)); }},
};

const Operator* FindOperator(std::string_view name) {
  if (name.starts_with('$')) name.remove_prefix(1);
  const auto* const found = std::ranges::find(kOperators, name, &Operator::name);
  return found == std::end(kOperators) ? nullptr : found;
}

bool IsOperator(const std::string& name) {
  return name.starts_with('$') || FindOperator(name) != nullptr;
}

bool HasOperator(const Json& condition) {
  if (!condition.is_object()) return false;
  for (const auto& [name, value] : condition.items()) {
    if (IsOperator(name) || HasOperator(value)) return true;
  }
  return false;
}

absl::Status UnknownOperator(const std::string& name) {
  return InvalidArgument(
      "the filter has the unknown operator \"{:.64}\": use eq, ne, gt, gte, lt, lte, in, nin, "
      "contains or icontains",
      name);
}

template <typename Test>
Test AllOf(std::vector<Test> tests) {
  return [tests = std::move(tests)](const Json* value) {
    return std::ranges::all_of(tests, [&](const Test& test) { return test(value); });
  };
}

}  // namespace

absl::StatusOr<MetadataFilter> MetadataFilter::Parse(const std::string& text) {
  MetadataFilter filter;
  if (text.empty()) return filter;
  // Comparing recurses, but no deeper than the shallower side.
  bool too_deep = false;
  const auto measure = [&](int depth, auto /*event*/, auto& /*value*/) {
    too_deep |= depth > kMaxJsonDepth;
    return !too_deep;
  };
  nlohmann::json parsed;
  if (text.size() <= kMaxMetadataBytes) parsed = nlohmann::json::parse(text, measure, false);
  if (too_deep || !parsed.is_object()) {
    return InvalidArgument("a metadata filter is a JSON object of up to {} bytes, {} deep",
                           kMaxMetadataBytes, kMaxJsonDepth);
  }
  ASSIGN_OR_RETURN(filter.test_, filter.ReadFields(parsed));
  return filter;
}

absl::StatusOr<MetadataFilter::Test> MetadataFilter::ReadFields(const Json& fields) {
  std::vector<Test> tests;
  for (const auto& [name, condition] : fields.items()) {
    const std::string logic = name.starts_with('$') ? absl::AsciiStrToUpper(name.substr(1)) : name;
    if (logic == "AND" || logic == "OR" || logic == "NOT") {
      ASSIGN_OR_RETURN(tests.emplace_back(), ReadLogic(logic, condition));
      continue;
    }
    if (name.starts_with('$')) return UnknownOperator(name);
    ASSIGN_OR_RETURN(Test test, ReadCondition(condition));
    tests.emplace_back([name = name, test = std::move(test)](const Json* object) {
      return test(object != nullptr && object->contains(name) ? &object->at(name) : nullptr);
    });
  }
  return AllOf(std::move(tests));
}

absl::StatusOr<MetadataFilter::Test> MetadataFilter::ReadLogic(const std::string& name,
                                                               const Json& filters) {
  std::vector<Test> tests;
  for (const Json& filter : filters.is_array() ? filters : Json::array({filters})) {
    if (!filter.is_object())
      return InvalidArgument("the filter's {} takes a list of filters", name);
    ASSIGN_OR_RETURN(tests.emplace_back(), ReadFields(filter));
  }
  if (name == "AND") return AllOf(std::move(tests));
  return [tests = std::move(tests), wanted = name == "OR"](const Json* value) {
    return std::ranges::any_of(tests, [&](const Test& test) { return test(value); }) == wanted;
  };
}

absl::StatusOr<MetadataFilter::Test> MetadataFilter::ReadCondition(const Json& condition) {
  if (!HasOperator(condition)) {
    Doubt* const doubt =
        condition.is_object() && !condition.empty() ? &doubts_[condition.begin().key()] : nullptr;
    return [doubt, wanted = std::make_shared<const Json>(condition)](const Json* value) {
      if (value == nullptr) return false;
      if (doubt != nullptr && !value->is_null())
        (value->is_object() ? doubt->met_object : doubt->met_plain) = true;
      return *value == *wanted || *wanted == "*" || HasItem(*wanted, *value);
    };
  }
  const auto& names = condition.get_ref<const Json::object_t&>();
  if (std::ranges::none_of(names, [](const auto& entry) { return IsOperator(entry.first); }))
    return ReadFields(condition);
  std::vector<Test> tests;
  for (const auto& [name, operand] : names) {
    const Operator* const found = FindOperator(name);
    if (found == nullptr) return UnknownOperator(name);
    if (found->holds == IsAmong && !operand.is_array())
      return InvalidArgument("the filter's \"{}\" takes a list", name);
    tests.emplace_back([found, operand = std::make_shared<const Json>(operand)](const Json* value) {
      return (value != nullptr && found->holds(*value, *operand)) != found->is_negated;
    });
  }
  return AllOf(std::move(tests));
}

bool MetadataFilter::Passes(const std::string& metadata) {
  if (!test_) return true;
  const Json fields = Json::parse(metadata, nullptr, false);
  return test_(&fields);
}

absl::Status MetadataFilter::CheckOperators() const {
  for (const auto& [name, doubt] : doubts_) {
    if (doubt.met_plain && !doubt.met_object) return UnknownOperator(name);
  }
  return absl::OkStatus();
}

}  // namespace memshift
