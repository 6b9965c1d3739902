#include "services/worker/api/json_fields.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "base/status.h"
#include "proto/limits.h"
#include "services/common/http_errors.h"

namespace memshift {
namespace {

// The parser holds a string three times over, and a small value takes many times its text. So what
// is too large for any prompt is found first, in a pass that keeps nothing.
absl::Status CheckBulk(std::string_view text, size_t most_text_bytes) {
  size_t values = 0;
  size_t bytes = 0;
  bool quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') quoted = !quoted;
    if (quoted && c == '\\') at += text.substr(at + 1).starts_with('u') ? 5 : 1;
    if (!quoted && (c == ',' || c == ':' || c == '[')) ++values;
    if (quoted || !absl::ascii_isspace(c)) ++bytes;
  }
  if (values > kMaxChatValues) {
    return InvalidArgument("the body has over {} JSON values", kMaxChatValues);
  }
  if (bytes <= most_text_bytes) return absl::OkStatus();
  return OutOfRange("the body has {} bytes of text, and no prompt may have over {}", bytes,
                    most_text_bytes);
}

}  // namespace

absl::Status FieldError(const std::string& place, std::string_view reason) {
  absl::Status status = InvalidArgument("{} {}", place.empty() ? "the body" : place, reason);
  if (!place.empty()) status.SetPayload(kFieldPayload, absl::Cord(place));
  return status;
}

absl::StatusOr<OrderedJson> ParseBody(std::string_view text, size_t most_text_bytes) {
  RETURN_IF_ERROR(CheckBulk(text, most_text_bytes));
  absl::StatusOr<OrderedJson> body = ParseInOrder(text);
  if (!body.ok()) return InvalidArgument("the body is {}", Message(body.status()));
  return body;
}

JsonFields::JsonFields(const OrderedJson& object, std::string place, absl::Status& status)
    : object_(object), place_(std::move(place)), status_(status) {
  if (!object.is_object()) status_.Update(FieldError(place_, "must be a JSON object"));
}

JsonFields::~JsonFields() {
  if (!status_.ok() || ignores_others_) return;
  for (const auto& [name, value] : object_.items()) {
    if (!value.is_null() && std::ranges::find(known_, name) == known_.end()) {
      Refuse(fmt::format("{:.64}", name), "is not supported");
      return;
    }
  }
}

const OrderedJson* JsonFields::Any(std::string_view name) {
  known_.push_back(name);
  const auto found = object_.find(name);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

std::optional<std::string> JsonFields::Text(std::string_view name) {
  const OrderedJson* value = Any(name);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  if (value != nullptr) Refuse(name, "must be a string");
  return std::nullopt;
}

std::string JsonFields::NeededText(std::string_view name) {
  std::string text = Text(name).value_or("");
  if (text.empty()) Refuse(name, "is missing");
  return text;
}

bool JsonFields::Object(std::string_view name, Reader read) {
  const OrderedJson* value = Any(name);
  if (value == nullptr) return false;
  JsonFields inner(*value, Place(name), status_);
  if (ok()) read(inner);
  return true;
}

bool JsonFields::Objects(std::string_view name, Reader read_each) {
  const OrderedJson* list = Any(name);
  if (list == nullptr) return false;
  if (!list->is_array()) Refuse(name, "must be a list");
  for (size_t i = 0; i < list->size() && ok(); ++i) {
    JsonFields item((*list)[i], fmt::format("{}[{}]", Place(name), i), status_);
    if (ok()) read_each(item);
  }
  return true;
}

std::optional<bool> JsonFields::Switch(std::string_view name) {
  const OrderedJson* value = Any(name);
  if (value != nullptr && value->is_boolean()) return value->get<bool>();
  if (value != nullptr) Refuse(name, "must be true or false");
  return std::nullopt;
}

std::optional<double> JsonFields::Number(std::string_view name, double least, double most) {
  const OrderedJson* value = Any(name);
  if (value == nullptr) return std::nullopt;
  const OrderedJson number = value->is_binary() ? OrderedJson::parse(value->get_binary()) : *value;
  if (number.is_number() && number >= least && number <= most) return number.get<double>();
  Refuse(name, fmt::format("must be a number from {} to {}", least, most));
  return std::nullopt;
}

std::optional<int64_t> JsonFields::Integer(std::string_view name, int64_t least, int64_t most) {
  const OrderedJson* value = Any(name);
  if (value == nullptr) return std::nullopt;
  // Some languages write every number as a float, as in 32.0.
  const bool whole = value->is_number_float()
                         ? std::trunc(value->get<double>()) == value->get<double>() &&
                               std::abs(value->get<double>()) < 0x1p53
                     : value->is_number_unsigned() ? value->get<uint64_t>() <= INT64_MAX
                                                   : value->is_number();
  if (whole && value->get<int64_t>() >= least && value->get<int64_t>() <= most) {
    return value->get<int64_t>();
  }
  Refuse(name, fmt::format("must be a whole number from {} to {}", least, most));
  return std::nullopt;
}

void JsonFields::AllowOnly(std::string_view name, const OrderedJson& neutral) {
  if (const OrderedJson* value = Any(name); value != nullptr && *value != neutral) {
    Refuse(name, "is not supported, other than as " + DumpInOrder(neutral));
  }
}

std::string JsonFields::Place(std::string_view name) const {
  return fmt::format("{}{}{}", place_, place_.empty() ? "" : ".", name);
}

void JsonFields::Refuse(std::string_view name, std::string_view reason) {
  if (status_.ok()) status_ = FieldError(Place(name), reason);
}

}  // namespace memshift
