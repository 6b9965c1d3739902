#include "eval/harness/json_place.h"

#include "fmt/core.h"
#include "proto/limits.h"

namespace memshift {

JsonPlace::Json JsonPlace::Parse(std::string_view text) try {
  return Json::parse(text, [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxJsonDepth) throw Fault(fmt::format("it nests over {} deep", kMaxJsonDepth));
    return true;
  });
} catch (const Json::exception& error) {
  std::string message = error.what();
  message.erase(0, message.find(' ') + 1);  // The library's own code for the error.
  throw Fault(message.substr(0, message.find("; last read")));
}

bool JsonPlace::Has(const std::string& name) const {
  if (!value_->is_object()) Refuse("must be an object");
  return value_->contains(name) && !value_->at(name).is_null();
}

JsonPlace JsonPlace::operator[](const std::string& name) const {
  const std::string path = fmt::format("{}{}{:.64}", path_, path_.empty() ? "" : ".", name);
  if (!Has(name)) throw Fault(path + " is missing");
  return JsonPlace(value_->at(name), path);
}

std::vector<JsonPlace> JsonPlace::Items() const {
  if (!value_->is_array()) Refuse("must be a list");
  std::vector<JsonPlace> items;
  for (const Json& item : *value_)
    items.emplace_back(item, fmt::format("{}[{}]", path_, items.size()));
  return items;
}

std::vector<std::string> JsonPlace::Names() const {
  if (!value_->is_object()) Refuse("must be an object");
  std::vector<std::string> names;
  for (const auto& field : value_->items()) names.push_back(field.key());
  return names;
}

const std::string& JsonPlace::Text() const {
  if (!value_->is_string()) Refuse("must be a string");
  return value_->get_ref<const std::string&>();
}

void JsonPlace::Refuse(const std::string& reason) const {
  throw Fault((path_.empty() ? "the top level" : path_) + " " + reason);
}

}  // namespace memshift
