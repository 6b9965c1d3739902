#include "core/text/template/jinja.h"

#include <jinja/parser.h>
#include <jinja/runtime.h>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "core/text/template/amend.h"

namespace memshift {
namespace {

jinja::value ToValue(const std::string& marked) {
  jinja::string text;
  bool trusted = false;
  for (const absl::string_view part : absl::StrSplit(marked, kTrustMark)) {
    if (!part.empty()) text.parts.push_back({trusted, std::string(part)});
    trusted = !trusted;
  }
  return jinja::mk_val<jinja::value_string>(text.parts.empty() ? jinja::string("") : text);
}

jinja::value ToValue(const nlohmann::ordered_json& json) {
  using jinja::mk_val;
  if (json.is_null()) return mk_val<jinja::value_none>();
  if (json.is_boolean()) return mk_val<jinja::value_bool>(json.get<bool>());
  if (json.is_string()) return ToValue(json.get_ref<const std::string&>());
  if (json.is_number_integer() && !(json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX))
    return mk_val<jinja::value_int>(json.get<int64_t>());
  if (json.is_number()) return mk_val<jinja::value_float>(json.get<double>());
  if (json.is_array()) {
    const auto list = mk_val<jinja::value_array>();
    for (const auto& item : json) list->push_back(ToValue(item));
    return list;
  }
  const auto dict = mk_val<jinja::value_object>();
  for (const auto& [key, item] : json.items()) dict->insert(key, ToValue(item));
  return dict;
}

// Without the library's account of where it was, and without any byte that is no text.
std::string CauseOf(const std::exception& error) {
  std::string cause = error.what();
  for (const std::string_view lead : {"Error executing ", ": ", "Jinja Exception: "}) {
    const size_t at = cause.find(lead);
    if (at != cause.npos && (lead != ": " || at < 60)) cause.erase(0, at + lead.size());
  }
  std::erase_if(cause, [](unsigned char byte) { return byte >= 0xF8; });
  return cause;
}

}  // namespace

absl::StatusOr<JinjaTemplate> JinjaTemplate::Parse(const std::string& source) try {
  // The lexer drops a source's first character if a block follows, so an empty comment goes first.
  auto program = std::make_shared<jinja::program>(
      jinja::parse_from_tokens(jinja::lexer().tokenize("{##}\n" + source)));
  Amend(*program);
  JinjaTemplate parsed;
  parsed.program_ = std::move(program);
  return parsed;
} catch (const std::exception& error) {
  const std::string_view cause = error.what();
  return InvalidArgument("{:.300}", cause.substr(0, cause.find('\n')));
}

absl::StatusOr<MixedText> JinjaTemplate::Render(const nlohmann::ordered_json& variables) const try {
  jinja::context context;
  for (const auto& [name, value] : variables.items()) context.set_val(name, ToValue(value));
  const auto output =
      jinja::runtime::gather_string_parts(jinja::runtime(context).execute(*program_));
  MixedText text;
  for (const jinja::string_part& part : output->val_str.parts) {
    text.bytes += part.val;
    text.trusted.resize(text.bytes.size(), part.is_input);
  }
  return text;
} catch (const std::exception& error) {
  return InvalidArgument("{:.300}", CauseOf(error));
}

std::string ToJsonText(const nlohmann::ordered_json& value) {
  return jinja::value_to_json(ToValue(value), -1, ", ", ": ");
}

}  // namespace memshift
