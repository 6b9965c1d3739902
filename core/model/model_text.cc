#include "core/model/model_text.h"

#include "base/file.h"
#include "core/hub/hub.h"
#include "core/model/gguf/gguf.h"

namespace memshift {

absl::StatusOr<std::unique_ptr<ModelText>> ModelText::Load(const RuntimeOptions& options) {
  ASSIGN_OR_RETURN(const auto folder, ResolveModel(options.model, ModelFiles::kNoWeights));
  auto text = std::make_unique<ModelText>();
  RETURN_IF_ERROR(text->Read(folder, options).status());
  return text;
}

absl::StatusOr<std::string> ModelText::Read(const std::filesystem::path& path,
                                            const RuntimeOptions& options) {
  name = options.model;
  ASSIGN_OR_RETURN(config, ReadModelConfig(path, options.max_context));
  std::string text;
  if (IsGguf(path)) {
    ASSIGN_OR_RETURN(const GgufTokenizer own, ReadGgufTokenizer(path));
    ASSIGN_OR_RETURN(tokenizer, Tokenizer::Make(own.pipeline, own.config, path));
    ASSIGN_OR_RETURN(chat_template, ChatTemplate::Make(own.config, path, *tokenizer));
    text = own.pipeline.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  } else {
    ASSIGN_OR_RETURN(tokenizer, Tokenizer::Load(path));
    ASSIGN_OR_RETURN(chat_template, ChatTemplate::Load(path, *tokenizer));
    ASSIGN_OR_RETURN(text, ReadFile(path / "tokenizer.json"));
  }
  if (const auto end = tokenizer->eos()) config.stop_tokens.push_back(*end);
  return text;
}

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenCheckpoint(const std::filesystem::path& path,
                                                           const ModelConfig& config) {
  return IsGguf(path) ? OpenGguf(path, config) : OpenSafetensors(path, config.quantization);
}

}  // namespace memshift
