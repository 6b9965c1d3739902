#include "eval/training/examples.h"

#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "core/hub/hub.h"
#include "core/reuse/encoding_context.h"
#include "eval/harness/case.h"
#include "eval/replay/request_log.h"

namespace memshift {
namespace {

absl::StatusOr<std::vector<Case>> ReadExampleCases(const AdapterExampleOptions& options,
                                                   const Runtime& runtime) {
  std::vector<Case> cases;
  if (options.log.empty()) {
    ASSIGN_OR_RETURN(const auto questions, LoadLocomoCases(options.locomo));
    for (const LocomoCase& asked : questions) {
      ASSIGN_OR_RETURN(cases.emplace_back(),
                       Case::Ask(runtime, asked.memories, asked.question.text));
    }
    return cases;
  }
  ASSIGN_OR_RETURN(const auto requests,
                   ReadRequestFile(options.log, options.server, options.locomo.limit));
  for (const LoggedRequest& request : requests) {
    const auto segments = runtime.chat_template->Render(request.messages, {request.tools});
    RETURN_IF_ERROR(Annotate(segments.status(), request.place));
    cases.push_back(Case::Of(*segments, *runtime.tokenizer));
  }
  return cases;
}

}  // namespace

absl::StatusOr<std::string> MakeAdapterExamples(const AdapterExampleOptions& options) {
  if (options.log.empty() == options.locomo.data.empty()) {
    return InvalidArgument("give either --log or --locomo");
  }
  ASSIGN_OR_RETURN(const auto runtime, Runtime::Load(options.runtime));
  ASSIGN_OR_RETURN(const auto folder, ResolveModel(options.runtime.model));
  ASSIGN_OR_RETURN(const auto context,
                   LoadEncodingContext(*runtime, options.context, runtime->PoolRows(0)));
  ASSIGN_OR_RETURN(const std::vector<Case> cases, ReadExampleCases(options, *runtime));
  nlohmann::json prompts = nlohmann::json::array();
  for (const Case& given : cases) {
    const Prompt& prompt = given.prompt;
    if (prompt.memories.empty() || prompt.tokens.size() >= runtime->config.context) continue;
    nlohmann::json& made = prompts.emplace_back(nlohmann::json{{"tokens", prompt.tokens}});
    for (const PromptMemory& note : prompt.memories)
      made["notes"].push_back({note.first, note.end()});
  }
  if (prompts.empty())
    return InvalidArgument("no prompt has a memory and fits the model's context");
  return nlohmann::json{{"folder", folder},
                        {"fingerprint", absl::BytesToHexString(runtime->model->fingerprint())},
                        {"stop_tokens", runtime->config.stop_tokens},
                        {"context", context},
                        {"prompts", prompts}}
      .dump();
}

}  // namespace memshift
