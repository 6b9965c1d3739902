#include "core/model/model_text.h"

#include "base/status.h"
#include "core/hub/hub.h"

namespace memshift {

absl::StatusOr<std::unique_ptr<ModelText>> ModelText::Load(const RuntimeOptions& options) {
  ASSIGN_OR_RETURN(const auto folder, ResolveModel(options.model, ModelFiles::kNoWeights));
  auto text = std::make_unique<ModelText>();
  RETURN_IF_ERROR(text->Read(folder, options));
  return text;
}

absl::Status ModelText::Read(const std::filesystem::path& folder, const RuntimeOptions& options) {
  name = options.model;
  ASSIGN_OR_RETURN(config, ReadModelConfig(folder, options.max_context));
  ASSIGN_OR_RETURN(tokenizer, Tokenizer::Load(folder));
  ASSIGN_OR_RETURN(chat_template, ChatTemplate::Load(folder, *tokenizer));
  if (const auto end = tokenizer->eos()) config.stop_tokens.push_back(*end);
  return absl::OkStatus();
}

}  // namespace memshift
