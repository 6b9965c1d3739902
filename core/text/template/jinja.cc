#include "core/text/template/jinja.h"

#include <jinja/parser.h>
#include <jinja/runtime.h>

#include "absl/strings/str_split.h"
#include "base/secret.h"
#include "base/status.h"
#include "core/text/chat/ordered_json.h"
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

// The library would print six decimals.
struct ExactFloat final : jinja::value_float_t {
  using value_float_t::value_float_t;
  jinja::string as_string() const override { return {OrderedJson(val_flt).dump()}; }
};

// The library's numbers have 64 bits. A longer one goes through a template as an integer that no
// client can guess, and gets its own digits back in the text.
class Values {
 public:
  jinja::value Of(const OrderedJson& json) {
    using jinja::mk_val;
    if (json.is_null()) return mk_val<jinja::value_none>();
    if (json.is_boolean()) return mk_val<jinja::value_bool>(json.get<bool>());
    if (json.is_string()) return ToValue(json.get_ref<const std::string&>());
    if (json.is_number_float()) return std::make_shared<ExactFloat>(json.get<double>());
    if (json.is_binary() || (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX)) {
      long_numbers_.push_back(DumpInOrder(json));
      return mk_val<jinja::value_int>(stem_ * kMostLongNumbers + long_numbers_.size() - 1);
    }
    if (json.is_number()) return mk_val<jinja::value_int>(json.get<int64_t>());
    if (json.is_array()) {
      const auto list = mk_val<jinja::value_array>();
      for (const auto& item : json) list->push_back(Of(item));
      return list;
    }
    const auto dict = mk_val<jinja::value_object>();
    for (const auto& [key, item] : json.items()) dict->insert(key, Of(item));
    return dict;
  }

  std::string WithLongNumbers(const std::string& text) const {
    if (long_numbers_.empty()) return text;
    const std::string stem = std::to_string(stem_);
    std::string whole;
    size_t done = 0;
    for (size_t at = text.find(stem); at != text.npos; at = text.find(stem, done)) {
      whole.append(text, done, at - done);
      whole += long_numbers_.at(std::stoi(text.substr(at + stem.size(), kIndexDigits)));
      done = at + stem.size() + kIndexDigits;
    }
    return whole.append(text, done);
  }

 private:
  static constexpr int kIndexDigits = 6;
  static constexpr int64_t kMostLongNumbers = 1'000'000;

  const int64_t stem_ = 1'000'000'000'000 + std::stoll(NewSecret().substr(0, 10), nullptr, 16);
  std::vector<std::string> long_numbers_;
};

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
  Values values;
  for (const auto& [name, value] : variables.items()) context.set_val(name, values.Of(value));
  const auto output =
      jinja::runtime::gather_string_parts(jinja::runtime(context).execute(*program_));
  MixedText text;
  for (const jinja::string_part& part : output->val_str.parts) {
    text.bytes += values.WithLongNumbers(part.val);
    text.trusted.resize(text.bytes.size(), part.is_input);
  }
  return text;
} catch (const std::exception& error) {
  return InvalidArgument("{:.300}", CauseOf(error));
}

std::string ToJsonText(const nlohmann::ordered_json& value) {
  Values values;
  return values.WithLongNumbers(jinja::value_to_json(values.Of(value), -1, ", ", ": "));
}

}  // namespace memshift
