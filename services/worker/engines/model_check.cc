#include "services/worker/engines/engine_check.h"

#include <spdlog/spdlog.h>

#include <cmath>
#include <filesystem>

#include "base/secret.h"
#include "base/status.h"

namespace memshift {
namespace {

// Engines and number formats differ by about 0.0002.
constexpr double kMostModelKl = 0.01;
// For K-quants llama.cpp rounds 256 activations to bytes under one scale, so an outlier among them
// takes it far from what its own file predicts.
constexpr double kMostKQuantKl = 0.2;
// Open questions, on which even two tunings of one model part ways.
constexpr const char* kProbeQuestions[] = {
    "Tell me a story.", "What should I cook tonight, with 3 eggs and a leek?",
    "Write a function that sorts a list.", "Wie geht es dir heute?"};

// Its next token rests on its KV, and on nothing that the model knows by heart.
constexpr char kHandOverProbe[] =
    "Wren keeps bees in Tallinn. Odile mends violins in Cusco. Kasper sells lanterns in Perth. "
    "Nuria grows figs in Tromso. So the one who mends violins is called";

struct Prediction {
  std::vector<float> logits;
  v1::PlanResponse plan;
};

absl::StatusOr<Prediction> Predict(KvStager& corrector, const v1::Part& part,
                                   const Interrupt& interrupt) {
  v1::PrefillRequest request;
  *request.mutable_prompt()->mutable_segments()->add_parts() = part;
  request.mutable_reuse()->set_mode(v1::MODE_FULL);
  Prediction prediction;
  const PrefillReader reader{.on_header =
                                 [&](const v1::PrefillHeader& header) {
                                   prediction.plan = header.plan();
                                   return absl::OkStatus();
                                 },
                             .on_block = [](const auto&, auto) { return absl::OkStatus(); },
                             .interrupt = interrupt};
  ASSIGN_OR_RETURN(const auto trailer, corrector.Stream(request, reader));
  prediction.logits.assign(trailer.logits().begin(), trailer.logits().end());
  return prediction;
}

double MostKl(const ModelConfig& config, const EngineIdentity& engine, const Prediction& ours) {
  using std::filesystem::path;
  const bool is_named_alike = path(engine.model).filename() == path(ours.plan.model()).filename();
  return config.quantization.has_k_quants && is_named_alike ? kMostKQuantKl : kMostModelKl;
}

// KL(engine || corrector) over the engine's likeliest tokens, with all the others as one.
double CoarseKl(const std::vector<Logprob>& top, std::span<const float> logits) {
  const double normalizer = LogNormalizer(logits);
  double kl = 0;
  double their_rest = 1;
  double our_rest = 1;
  for (const auto& [token, theirs] : top) {
    if (token < 0 || token >= logits.size()) return INFINITY;
    const double ours = logits[token] - normalizer;
    kl += std::exp(theirs) * (theirs - ours);
    their_rest -= std::exp(theirs);
    our_rest -= std::exp(ours);
  }
  return kl + (their_rest > 0 ? their_rest * std::log(their_rest / std::max(our_rest, 1e-9)) : 0);
}

absl::StatusOr<std::vector<Logprob>> AskEngine(Connector& connector, const EngineIdentity& engine,
                                               std::span<const TokenId> tokens,
                                               const Interrupt& interrupt,
                                               const v1::StagedKv* kv = nullptr) {
  const ChatRequest request{.sampling = {.temperature = 0}, .top_logprobs = kMostTopLogprobs};
  ASSIGN_OR_RETURN(const StartedCompletion started,
                   connector.Complete({request,
                                       interrupt,
                                       engine.model,
                                       tokens,
                                       4,
                                       {},
                                       {},
                                       kv,
                                       kv != nullptr ? static_cast<int>(tokens.size()) : 0,
                                       false,
                                       NewSecret()}));
  if (kv != nullptr && !started.hand_over.ok()) {
    return FailedPrecondition("the engine takes no KV from the corrector: {}",
                              Message(started.hand_over));
  }
  ASSIGN_OR_RETURN(const DecodedStep step, started.decoding->Next());
  // llama-server says nothing of a token that ends inside a character.
  if (step.logprobs.size() != step.completion_tokens) return std::vector<Logprob>();
  return step.logprobs.empty() ? std::vector<Logprob>() : step.logprobs[0].top;
}

}  // namespace

absl::StatusOr<std::string> CheckSameModel(const ModelText& model, KvStager& corrector,
                                           Connector& connector, const EngineIdentity& engine,
                                           const Interrupt& interrupt) {
  v1::Part part;
  part.set_text(kProbeQuestions[1]);
  ASSIGN_OR_RETURN(const Prediction first, Predict(corrector, part, interrupt));
  const v1::PlanResponse& plan = first.plan;
  ASSIGN_OR_RETURN(const auto own_tokens, model.tokenizer->EncodeText(part.text()));
  if (!std::ranges::equal(own_tokens, plan.token_ids()) ||
      first.logits.size() != model.config.vocabulary ||
      KvShape{plan.layout().layers(), plan.layout().kv_heads(), plan.layout().head_dim()} !=
          model.config.kv()) {
    return FailedPrecondition("the corrector runs {}, another model than this worker's {}",
                              plan.model(), model.name);
  }
  double total = 0;
  int answered = 0;
  for (const char* question : kProbeQuestions) {
    const ChatMessage message{"user", {{question}}};
    ASSIGN_OR_RETURN(const auto segments, model.chat_template->Render({&message, 1}));
    const std::vector<TokenId>& tokens = segments.at(0).tokens;
    *part.mutable_tokens()->mutable_ids() = {tokens.begin(), tokens.end()};
    ASSIGN_OR_RETURN(const Prediction ours, Predict(corrector, part, interrupt));
    const auto theirs = AskEngine(connector, engine, tokens, interrupt);
    if (absl::IsInvalidArgument(theirs.status())) {
      return FailedPrecondition("{} may be another model than the corrector's {}: {}", engine.model,
                                plan.model(), Message(theirs.status()));
    }
    RETURN_IF_ERROR(theirs.status());
    total += CoarseKl(*theirs, ours.logits);
    answered += theirs->empty() ? 0 : 1;
  }
  const double most = MostKl(model.config, engine, first);
  if (const double kl = total / answered; !(kl <= most)) {
    return FailedPrecondition(
        "the engine runs {}, another model than the corrector's {}: their predictions differ by a "
        "KL of {:.3f}, and at most {} is allowed",
        engine.model, plan.model(), kl, most);
  }
  spdlog::info("the engine's {} matches the corrector, with a KL of {:.4f}", engine.model,
               total / answered);
  return plan.model_fingerprint();
}

absl::Status CheckHandOver(const ModelConfig& config, KvStager& corrector, Connector& connector,
                           const EngineIdentity& engine, const Interrupt& interrupt) {
  v1::StageRequest request;
  v1::Part& part = *request.mutable_prompt()->mutable_segments()->add_parts();
  part.set_text(kHandOverProbe);
  request.mutable_reuse()->set_mode(v1::MODE_FULL);
  ASSIGN_OR_RETURN(const Prediction ours, Predict(corrector, part, interrupt));
  ASSIGN_OR_RETURN(const v1::StageResponse staged,
                   corrector.Stage({.interrupt = interrupt}, request));
  const std::vector<TokenId> tokens(staged.token_ids().begin(), staged.token_ids().end());
  ASSIGN_OR_RETURN(const auto theirs,
                   AskEngine(connector, engine, tokens, interrupt, &staged.kv()));
  const double kl = CoarseKl(theirs, ours.logits);
  const double most = MostKl(config, engine, ours);
  spdlog::debug("from the corrector's KV, the engine's prediction differs by a KL of {:.4f}", kl);
  if (kl <= most) return absl::OkStatus();
  return FailedPrecondition(
      "the engine runs {}, another model than the corrector's {}: from the corrector's KV, its "
      "prediction differs by a KL of {:.3f}, and at most {} is allowed",
      engine.model, ours.plan.model(), kl, most);
}

}  // namespace memshift
