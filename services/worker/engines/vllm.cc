// vLLM pulls the staged KV itself, through the connector in the Python package.
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "services/worker/engines/relay.h"

namespace memshift {
namespace {

TokenId IdOfVllmToken(const std::string& name) {
  TokenId token = 0;
  return absl::SimpleAtoi(absl::StripPrefix(name, "token_id:"), &token) ? token : -1;
}

absl::StatusOr<DecodedStep> ReadVllmStep(const nlohmann::json& event) {
  const nlohmann::json& choice = event.at("choices").at(0);
  DecodedStep step{.text = choice.at("text"),
                   .completion_tokens = event.at("usage").at("completion_tokens")};
  if (const auto reason = choice.value("finish_reason", nlohmann::json()); !reason.is_null()) {
    step.finish_reason = reason;
    if (reason != "stop" && reason != "length") {
      return Unavailable("vLLM ended the answer early: {:.32}", step.finish_reason);
    }
  }
  const auto logprobs = choice.value("logprobs", nlohmann::json());
  for (size_t i = 0; !logprobs.is_null() && i < logprobs.at("tokens").size(); ++i) {
    TokenLogprobs& token = step.logprobs.emplace_back();
    token.drawn = {IdOfVllmToken(logprobs.at("tokens").at(i)), logprobs.at("token_logprobs").at(i)};
    for (const auto& [name, value] : logprobs.at("top_logprobs").at(i).items()) {
      token.top.push_back({IdOfVllmToken(name), value});
    }
  }
  return step;
}

class Vllm final : public Connector {
 public:
  Vllm(const EngineOptions& engine, const ModelConfig& config, KvStager& corrector)
      : engine_(engine), config_(config), corrector_(corrector) {}

  const char* transfer() const override { return "kv_connector"; }
  bool keeps_prefixes() const override { return true; }

  absl::StatusOr<EngineIdentity> Identify(const Interrupt& interrupt) override {
    ASSIGN_OR_RETURN(const auto models, EngineCall(engine_, "/v1/models", {}, interrupt).Reply());
    return CatchOddReply([&]() -> absl::StatusOr<EngineIdentity> {
      const nlohmann::json& model = models.at("data").at(0);
      return EngineIdentity{model.at("id"), model.at("root"), model.at("max_model_len")};
    });
  }

  absl::StatusOr<StartedCompletion> Complete(const Completion& completion) override {
    auto relay = std::make_unique<Relay>(engine_, "/v1/completions", Body(completion), completion,
                                         ReadVllmStep);
    const absl::Status begun = relay->AwaitFirst().status();
    const absl::StatusOr<bool> loaded =
        completion.kv != nullptr ? corrector_.Release(*completion.kv, 0) : false;
    RETURN_IF_ERROR(begun);
    if (!loaded.ok()) return DataLoss("{}", Message(loaded.status()));
    if (*loaded)
      return StartedCompletion{
          std::move(relay), {}, static_cast<int>(completion.tokens.size()) - 1};
    return StartedCompletion{std::move(relay), DataLoss("vLLM did not load the KV: see its log")};
  }

 private:
  nlohmann::ordered_json Body(const Completion& completion) const {
    nlohmann::ordered_json body = CommonFields(completion);
    body["model"] = completion.model;
    body["stream_options"] = {{"include_usage", true}, {"continuous_usage_stats", true}};
    body["repetition_penalty"] = completion.request.sampling.repetition_penalty;
    body["stop_token_ids"] = config_.stop_tokens;
    if (completion.request.top_logprobs) {
      body["logprobs"] = *completion.request.top_logprobs;
      body["return_tokens_as_token_ids"] = true;
    }
    if (!completion.grammar.empty())
      body["structured_outputs"]["structural_tag"] = completion.grammar;
    if (!completion.spelled.empty()) {
      body["skip_special_tokens"] = body["spaces_between_special_tokens"] = false;
    }
    body["cache_salt"] = completion.salt;
    if (const v1::StagedKv* kv = completion.kv) {
      body["cache_salt"] = kv->shared_salt().empty() ? kv->cache_salt() : kv->shared_salt();
      body["kv_transfer_params"]["memshift"] = {{"ticket", kv->ticket()},
                                                {"shared_salt", kv->shared_salt()},
                                                {"rows", completion.kv_rows},
                                                {"pruned", completion.pruned}};
    }
    return body;
  }

  const EngineOptions& engine_;
  const ModelConfig& config_;
  KvStager& corrector_;
};

}  // namespace

std::unique_ptr<Connector> ConnectVllm(const EngineOptions& engine, const ModelConfig& config,
                                       KvStager& corrector) {
  return std::make_unique<Vllm>(engine, config, corrector);
}

}  // namespace memshift
