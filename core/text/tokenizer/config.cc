#include "core/text/tokenizer/config.h"

#include "base/file.h"

namespace memshift {
namespace {

using nlohmann::json;

// Keeps what `config` already has.
absl::Status MergeInto(TokenizerConfig& config, const json& file) {
  for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token"}) {
    const json& token = OptionalField(file, name);
    if (token.is_null()) continue;
    config.named_tokens.emplace(
        name, (token.is_object() ? token.at("content") : token).get<std::string>());
  }
  const json& templates = OptionalField(file, "chat_template");
  if (templates.is_array()) {
    for (const json& entry : templates) {
      config.templates.emplace(entry.at("name").get<std::string>(),
                               entry.at("template").get<std::string>());
    }
  } else if (!templates.is_null()) {
    config.templates.emplace("default", templates.get<std::string>());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<json> ReadJsonObject(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  json object = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) {
    return InvalidArgument("{}: cut short or not a JSON object", path.string());
  }
  return object;
}

const json& OptionalField(const json& object, const char* name) {
  static const json kNull;
  const auto field = object.find(name);
  return field == object.end() ? kNull : *field;
}

std::vector<const json*> StepsOf(const json& stage, const char* list_name) {
  std::vector<const json*> steps;
  std::vector<const json*> pending = {&stage};
  while (!pending.empty()) {
    const json& step = *pending.back();
    pending.pop_back();
    if (step.is_null()) continue;
    if (step.at("type") != "Sequence") {
      steps.push_back(&step);
      continue;
    }
    const json& list = step.at(list_name);
    for (size_t i = list.size(); i-- > 0;) pending.push_back(&list.at(i));
  }
  return steps;
}

absl::StatusOr<TokenizerConfig> ReadTokenizerConfig(const std::filesystem::path& model_dir) {
  TokenizerConfig config;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const std::filesystem::path path = model_dir / name;
    if (std::error_code error; !std::filesystem::exists(path, error)) continue;
    ASSIGN_OR_RETURN(const json file, ReadJsonObject(path));
    RETURN_IF_ERROR(CatchMalformed(path, [&] { return MergeInto(config, file); }));
  }
  return config;
}

}  // namespace memshift
