// XGrammar passes over keywords that it lacks, and over all that stands beside a $ref, an anyOf or
// an enum. An answer would then break its schema unnoticed, so those are rewritten or refused here.
#include "core/text/chat/json_schema.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"

namespace memshift {
namespace {

constexpr int kMostSchemaSteps = 10'000;  // Merging can make a short schema long.
// A grammar's cost grows with the square of these.
constexpr size_t kMostFields = 256;        // of an object; also the branches of an anyOf
constexpr size_t kMostCountedFields = 32;  // of an object with a least or a most number of them

constexpr std::string_view kUnheld[] = {
    "not",      "if",          "dependentRequired", "dependentSchemas", "dependencies",
    "contains", "uniqueItems", "additionalItems",   "$dynamicRef",      "$recursiveRef"};
constexpr std::string_view kLists[] = {"allOf", "anyOf", "oneOf", "enum", "prefixItems"};
constexpr std::string_view kAssertions[] = {"type",
                                            "enum",
                                            "const",
                                            "$ref",
                                            "anyOf",
                                            "oneOf",
                                            "allOf",
                                            "properties",
                                            "required",
                                            "additionalProperties",
                                            "patternProperties",
                                            "propertyNames",
                                            "minProperties",
                                            "maxProperties",
                                            "unevaluatedProperties",
                                            "items",
                                            "prefixItems",
                                            "minItems",
                                            "maxItems",
                                            "unevaluatedItems",
                                            "minLength",
                                            "maxLength",
                                            "pattern",
                                            "format",
                                            "minimum",
                                            "maximum",
                                            "exclusiveMinimum",
                                            "exclusiveMaximum",
                                            "multipleOf"};

// The library's own take 30 February, a year 0, a leap second at any time, and 1.2.3.04.
const std::map<std::string, std::string>& ExactFormats() {
  static const auto* const formats = [] {
    const std::string year = R"(([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9]))";
    const std::string day =
        R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
    const std::string fourth = "(0[48]|[2468][048]|[13579][26])";
    const std::string date = fmt::format(R"(({0}-{1}|(\d\d{2}|{2}00)-02-29))", year, day, fourth);
    const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
    const std::string time = fmt::format(R"({0}:[0-5]\d(\.\d+)?(Z|[+-]{0}))", clock);
    const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
    return new std::map<std::string, std::string>{
        {"date", date},
        {"time", time},
        {"date-time", date + "T" + time},
        {"ipv4", fmt::format(R"({0}\.{0}\.{0}\.{0})", byte)}};
  }();
  return *formats;
}

bool IsAmong(std::span<const std::string_view> names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

// Null unless the reference is to a place in the same schema.
const OrderedJson* Referred(const OrderedJson& root, const OrderedJson& reference) try {
  const std::string text = reference;
  return text.starts_with('#') ? &root.at(OrderedJson::json_pointer(text.substr(1))) : nullptr;
} catch (const OrderedJson::exception&) {
  return nullptr;
}

void AddTypes(const OrderedJson& root, const OrderedJson& schema, int& steps,
              std::set<std::string>& types) {
  if (--steps < 0) return;
  for (const OrderedJson& type : FieldOf(schema, "type")) {
    if (type.is_string()) types.insert(type == "integer" ? "number" : type);
  }
  for (const OrderedJson& value : FieldOf(schema, "enum")) types.insert(TypeOf(value));
  if (schema.contains("const")) types.insert(TypeOf(schema["const"]));
  for (const char* name : {"anyOf", "oneOf", "allOf"}) {
    for (const OrderedJson& branch : FieldOf(schema, name)) AddTypes(root, branch, steps, types);
  }
  if (const auto* other = Referred(root, FieldOf(schema, "$ref")))
    AddTypes(root, *other, steps, types);
}

std::set<std::string> TypesOf(const OrderedJson& root, const OrderedJson& schema) {
  std::set<std::string> types;
  int steps = 256;  // References may lead in a circle.
  AddTypes(root, schema, steps, types);
  return types;
}

class SchemaRewriter {
 public:
  SchemaRewriter(const OrderedJson& root, bool strict) : root_(root), strict_(strict) {}

  absl::StatusOr<OrderedJson> Run() {
    OrderedJson schema = Rewrite(root_, 0);
    for (size_t i = 0; i < referred_.size() && status_.ok(); ++i) {
      schema["$defs"][std::to_string(i)] = Rewrite(*referred_[i], 1);
    }
    RETURN_IF_ERROR(status_);
    return absl::StatusOr<OrderedJson>(absl::in_place, std::move(schema));
  }

 private:
  void Fail(absl::Status status) { status_.Update(std::move(status)); }
  void CannotHold(std::string_view what) {
    if (strict_) Fail(InvalidArgument("has {}, to which no answer can be held", what));
  }

  // Returns whether to go on.
  bool Step(int depth) {
    if (depth > kMostSchemaDepth) Fail(InvalidArgument("nests over {} deep", kMostSchemaDepth));
    if (++steps_ > kMostSchemaSteps) Fail(InvalidArgument("has over {} parts", kMostSchemaSteps));
    return status_.ok();
  }

  OrderedJson Rewrite(const OrderedJson& given, int depth) {
    if (!given.is_object() && !given.is_boolean())
      Fail(InvalidArgument("has a part that is no schema"));
    if (!Step(depth)) return OrderedJson::object();
    if (given.is_boolean()) return given == true ? OrderedJson::object() : given;

    OrderedJson schema = Assertions(given);
    if (schema.contains("allOf")) {
      for (const OrderedJson& part : Extract(schema, "allOf")) Merge(part, schema, depth);
      return Rewrite(schema, depth + 1);
    }
    if (schema.contains("$ref")) return RewriteReference(std::move(schema), depth);
    for (const char* name : {"anyOf", "oneOf"}) {
      if (!schema.contains(name)) continue;
      OrderedJson branches = Extract(schema, name);
      if (branches.size() > kMostFields)
        Fail(InvalidArgument("has over {} branches in an {}", kMostFields, name));
      const bool is_exclusive = name[0] == 'o';
      for (OrderedJson& branch : branches) {
        if (schema.empty() && !is_exclusive) continue;
        OrderedJson merged = schema;
        Merge(branch, merged, depth);
        branch = std::move(merged);
      }
      if (is_exclusive) KeepApart(branches);
      for (OrderedJson& branch : branches) branch = Rewrite(branch, depth + 1);
      return {{"anyOf", std::move(branches)}};
    }
    if (schema.contains("enum") || schema.contains("const")) return RewriteValues(schema);
    RewriteScalar(schema);
    RewriteObject(schema, depth);
    RewriteArray(schema, depth);
    return schema;
  }

  OrderedJson Assertions(const OrderedJson& given) {
    OrderedJson schema = OrderedJson::object();
    for (const auto& [name, value] : given.items()) {
      if (IsAmong(kLists, name) && !value.is_array()) {
        if (!value.is_null()) Fail(InvalidArgument("has a value of {} that is no list", name));
        continue;
      }
      if (IsAmong(kAssertions, name) && (!value.is_null() || name == "const")) schema[name] = value;
      if (IsAmong(kUnheld, name) && (value != false || name != "uniqueItems")) CannotHold(name);
    }
    return schema;
  }

  static OrderedJson Extract(OrderedJson& schema, const char* name) {
    OrderedJson value = std::move(schema[name]);
    schema.erase(name);
    return value;
  }

  // Adds one schema's demands to another's.
  void Merge(const OrderedJson& given, OrderedJson& schema, int depth) {
    if (!Step(depth) || given == true) return;
    if (!given.is_object()) return CannotHold("a part that nothing fits");
    OrderedJson more = Assertions(given);
    if (more.contains("$ref")) Merge(Resolve(Extract(more, "$ref")), schema, depth + 1);
    const auto shuts_out = [](const OrderedJson& own, const OrderedJson& other) {
      if (own.value("additionalProperties", OrderedJson(true)) == true) return false;
      const auto fields = FieldOf(other, "properties").items();
      return std::any_of(fields.begin(), fields.end(), [&](const auto& field) {
        return !FieldOf(own, "properties").contains(field.key());
      });
    };
    if (shuts_out(schema, more) || shuts_out(more, schema))
      CannotHold("additionalProperties in one part of several");
    for (const auto& [name, value] : more.items()) {
      OrderedJson& own = schema[name];
      if (own.is_null() || own == value) {
        own = value;
      } else if (name == "properties" && own.is_object()) {
        for (const auto& [field, part] : value.items()) {
          own[field] = own.contains(field)
                           ? OrderedJson{{"allOf", OrderedJson::array({own[field], part})}}
                           : part;
        }
      } else if ((name == "required" || name == "allOf") && own.is_array() && value.is_array()) {
        own.insert(own.end(), value.begin(), value.end());
      } else {
        CannotHold(name + " with two values");
      }
    }
  }

  // Where nothing fits two branches, oneOf is anyOf.
  void KeepApart(OrderedJson& branches) {
    for (size_t i = 0; i < branches.size() * branches.size() && status_.ok(); ++i) {
      OrderedJson& own = branches[i / branches.size()];
      const OrderedJson& other = branches[i % branches.size()];
      if (!Step(0) || &own == &other || AreApart(own, other)) continue;
      const auto fields = FieldOf(own, "properties").items();
      const auto telling = std::find_if(fields.begin(), fields.end(), [&](const auto& field) {
        return AreApart(field.value(), FieldOf(FieldOf(other, "properties"), field.key()));
      });
      if (telling == fields.end()) return CannotHold("a oneOf whose branches may overlap");
      const OrderedJson name = telling.key();
      OrderedJson& required = own["required"];
      if (std::find(required.begin(), required.end(), name) == required.end())
        required.push_back(name);
    }
  }

  bool AreApart(const OrderedJson& own, const OrderedJson& other) const {
    const auto values = [](const OrderedJson& schema) {
      return schema.contains("const") ? OrderedJson::array({schema["const"]})
                                      : FieldOf(schema, "enum");
    };
    const auto are_apart = [](const auto& left, const auto& right) {
      return !left.empty() && !right.empty() &&
             std::find_first_of(left.begin(), left.end(), right.begin(), right.end()) == left.end();
    };
    return are_apart(values(own), values(other)) ||
           are_apart(TypesOf(root_, own), TypesOf(root_, other));
  }

  const OrderedJson& Resolve(const OrderedJson& reference) {
    if (const OrderedJson* other = Referred(root_, reference)) return *other;
    Fail(InvalidArgument("has a $ref to no place in it"));
    return root_;
  }

  OrderedJson RewriteReference(OrderedJson schema, int depth) {
    const OrderedJson* other = &Resolve(Extract(schema, "$ref"));
    if (!schema.empty() || depth == 0) {
      Merge(*other, schema, depth);
      return Rewrite(schema, depth + 1);
    }
    // A reference that leads only to references never ends.
    OrderedJson resolved = OrderedJson::object();
    if (other->contains("$ref")) Merge(*other, resolved, depth);
    const size_t index = std::ranges::find(referred_, other) - referred_.begin();
    if (index == referred_.size()) referred_.push_back(other);
    return {{"$ref", fmt::format("#/$defs/{}", index)}};
  }

  // Those of the values that have the schema's type.
  OrderedJson RewriteValues(OrderedJson& schema) {
    const OrderedJson given = schema.contains("const")
                                  ? OrderedJson::array({Extract(schema, "const")})
                                  : Extract(schema, "enum");
    const std::set<std::string> types = TypesOf(root_, {{"type", FieldOf(schema, "type")}});
    for (const auto& [name, value] : schema.items()) {
      if (name != "type" && name != "format" && name != "enum")
        CannotHold(name + " beside an enum");
    }
    OrderedJson values = OrderedJson::array();
    for (const OrderedJson& value : given) {
      if (value.is_binary()) CannotHold("a number past 64 bits");
      if (types.empty() || types.contains(TypeOf(value))) values.push_back(value);
    }
    if (values.empty()) Fail(InvalidArgument("has an enum that nothing fits"));
    return values.size() == 1 ? OrderedJson{{"const", values[0]}} : OrderedJson{{"enum", values}};
  }

  void RewriteScalar(OrderedJson& schema) {
    for (const char* name : {"minLength", "minItems", "minProperties"}) {
      if (FieldOf(schema, name).is_number() && schema[name] > kMostRepeats) {
        Fail(InvalidArgument("has a {} over {}", name, kMostRepeats));
      }
    }
    // Holding an answer to less than the schema allows is safe.
    for (const char* name : {"maxLength", "maxItems", "maxProperties"}) {
      if (FieldOf(schema, name).is_number() && schema[name] > 100 * kMostRepeats)
        schema[name] = 100 * kMostRepeats;
    }
    if (!schema.contains("type")) {
      for (const auto& [name, type] : {std::pair{"minLength", "string"},
                                       {"maxLength", "string"},
                                       {"pattern", "string"},
                                       {"minimum", "number"},
                                       {"maximum", "number"},
                                       {"exclusiveMinimum", "number"},
                                       {"exclusiveMaximum", "number"},
                                       {"multipleOf", "number"},
                                       {"minItems", "array"},
                                       {"maxItems", "array"},
                                       {"required", "object"},
                                       {"minProperties", "object"},
                                       {"maxProperties", "object"},
                                       {"patternProperties", "object"},
                                       {"propertyNames", "object"}}) {
        if (schema.contains(name)) schema["type"] = type;
      }
    }
    const bool has_length = schema.contains("minLength") || schema.contains("maxLength");
    if (const OrderedJson& pattern = FieldOf(schema, "pattern"); pattern.is_string()) {
      Fail(CheckPattern(pattern));
      if (has_length) CannotHold("a length beside a pattern");
      schema.erase("format");
    } else if (has_length) {
      schema.erase("format");  // It describes a string, and a length bounds it.
    } else if (const OrderedJson& format = FieldOf(schema, "format");
               format.is_string() && ExactFormats().contains(format)) {
      schema["pattern"] = "^" + ExactFormats().at(Extract(schema, "format")) + "$";
    }
  }

  static bool MayBe(const OrderedJson& schema, const char* type) {
    const OrderedJson& types = FieldOf(schema, "type");
    return std::find(types.begin(), types.end(), type) != types.end();
  }

  // The library writes no field that a schema does not name, unless that allows it in so many
  // words.
  void RewriteObject(OrderedJson& schema, int depth) {
    for (const OrderedJson& name : OrderedJson(FieldOf(schema, "required"))) {
      if (!name.is_string() || FieldOf(schema, "properties").contains(name.get<std::string>()))
        continue;
      if (!schema["properties"].is_object()) schema["properties"] = OrderedJson::object();
      const OrderedJson other = schema.value("additionalProperties", OrderedJson(true));
      schema["properties"][name.get<std::string>()] = other;
    }
    const size_t fields = FieldOf(schema, "properties").size();
    const bool is_counted = schema.contains("minProperties") || schema.contains("maxProperties");
    if (const size_t most = is_counted ? kMostCountedFields : kMostFields; fields > most) {
      Fail(InvalidArgument("has an object with over {} properties", most));
    }
    // A field that is not named could repeat one that is, with another value.
    if (fields > 0 && !schema.contains("minProperties")) schema["additionalProperties"] = false;
    if (MayBe(schema, "object") && !schema.contains("properties") &&
        !schema.contains("patternProperties") && !schema.contains("additionalProperties")) {
      schema["additionalProperties"] = true;
    }
    for (const char* name : {"properties", "patternProperties"}) {
      if (!FieldOf(schema, name).is_object()) continue;
      for (auto& [field, part] : schema[name].get_ref<OrderedJson::object_t&>()) {
        if (name[1] == 'a') Fail(CheckPattern(field));
        part = Rewrite(part, depth + 1);
      }
    }
    for (const char* name : {"additionalProperties", "unevaluatedProperties", "propertyNames"}) {
      if (FieldOf(schema, name).is_object()) schema[name] = Rewrite(schema[name], depth + 1);
    }
  }

  void RewriteArray(OrderedJson& schema, int depth) {
    if (FieldOf(schema, "items").is_array()) schema["prefixItems"] = Extract(schema, "items");
    if (MayBe(schema, "array") && !schema.contains("items") && !schema.contains("prefixItems"))
      schema["items"] = true;
    if (schema.contains("prefixItems")) {
      for (OrderedJson& part : schema["prefixItems"]) part = Rewrite(part, depth + 1);
    }
    for (const char* name : {"items", "unevaluatedItems"}) {
      if (FieldOf(schema, name).is_object()) schema[name] = Rewrite(schema[name], depth + 1);
    }
  }

  const OrderedJson& root_;
  const bool strict_;
  std::vector<const OrderedJson*> referred_;  // They become the result's $defs.
  int steps_ = 0;
  absl::Status status_;
};

}  // namespace

std::string TypeOf(const OrderedJson& value) {
  return value.is_binary() ? "number" : value.type_name();
}

std::set<std::string> TypesOfField(const OrderedJson& schema, const std::string& field) {
  return TypesOf(schema, FieldOf(FieldOf(schema, "properties"), field));
}

bool LimitsString(const OrderedJson& schema, const std::string& field) {
  const auto limits = [](const OrderedJson& part) {
    return std::ranges::any_of(
        std::array{"enum", "const", "pattern", "format", "maxLength", "$ref", "allOf"},
        [&](const char* name) { return part.contains(name); });
  };
  const OrderedJson& own = FieldOf(FieldOf(schema, "properties"), field);
  const OrderedJson& branches = FieldOf(own, own.contains("oneOf") ? "oneOf" : "anyOf");
  return limits(own) || std::any_of(branches.begin(), branches.end(), limits);
}

absl::StatusOr<OrderedJson> SchemaForGrammar(const OrderedJson& schema, bool strict) try {
  if (DumpInOrder(schema).size() > kMostSchemaBytes)
    return InvalidArgument("has over {} bytes", kMostSchemaBytes);
  return SchemaRewriter(schema, strict).Run();
} catch (const OrderedJson::exception&) {
  return InvalidArgument("has a keyword with a value of the wrong type");
}

// Repeats within repeats multiply, so the product of all counts bounds the grammar's size.
absl::Status CheckPattern(const std::string& pattern) {
  if (pattern.size() > kMostPatternBytes)
    return InvalidArgument("has a pattern of over {} bytes", kMostPatternBytes);
  std::vector<double> sizes{0};  // of each open group
  double last = 0;               // of what a count would repeat
  for (size_t at = 0; at < pattern.size(); ++at) {
    const size_t end = pattern.find('}', at);
    double count = 0;
    if (pattern[at] == '(') {
      sizes.push_back(0);
    } else if (pattern[at] == ')' && sizes.size() > 1) {
      last = sizes.back();
      sizes.pop_back();
      sizes.back() += last;
    } else if (pattern[at] == '{' && end != pattern.npos) {
      for (const absl::string_view bound :
           absl::StrSplit(pattern.substr(at + 1, end - at - 1), ',')) {
        if (double number = 0; absl::SimpleAtod(bound, &number)) count = std::max(count, number);
      }
      sizes.back() += last * count;
      last *= count;
      at = end;
    } else {
      if (pattern[at] == '\\') ++at;
      sizes.back() += last = 1;
    }
  }
  if (std::reduce(sizes.begin(), sizes.end()) <= kMostPatternLength) return absl::OkStatus();
  return InvalidArgument("has a pattern that repeats over {} times", kMostPatternLength);
}

}  // namespace memshift
