#include "services/worker/engines/engine_check.h"

#include <spdlog/spdlog.h>

#include <cmath>
#include <map>
#include <numeric>

#include "base/secret.h"
#include "base/status.h"

namespace memshift {
namespace {

// Engines and number formats differ by about 0.0002.
constexpr double kMostModelKl = 0.01;
// Tells a wrong model, where the engine gets no KV and so cannot mix two.
constexpr double kMostUnmixedKl = 0.2;
constexpr int kMostTries = 16;
// Open questions, on which even two tunings of one model part ways.
constexpr const char* kProbeQuestions[] = {
    "Tell me a story.", "What should I cook tonight, with 3 eggs and a leek?",
    "Write a function that sorts a list.", "Wie geht es dir heute?"};

// Its next token rests on its KV, and on nothing that the model knows by heart.
constexpr char kRecallProbe[] =
    "Wren keeps bees in Tallinn. Odile mends violins in Cusco. Kasper sells lanterns in Perth. "
    "Nuria grows figs in Tromso. So the one who mends violins is called";

// A prompt, and what each side predicts after it.
struct Probe {
  std::vector<TokenId> tokens() const { return {plan.token_ids().begin(), plan.token_ids().end()}; }

  v1::PlanResponse plan;
  std::vector<float> logits;                  // the corrector's
  std::vector<std::vector<Logprob>> answers;  // the engine's likeliest tokens, at each try
};

v1::Part PartOf(std::span<const TokenId> tokens) {
  v1::Part part;
  *part.mutable_tokens()->mutable_ids() = {tokens.begin(), tokens.end()};
  return part;
}

absl::StatusOr<Probe> Predict(KvStager& corrector, const v1::Part& part,
                              const Interrupt& interrupt) {
  v1::PrefillRequest request;
  *request.mutable_prompt()->mutable_segments()->add_parts() = part;
  request.mutable_reuse()->set_mode(v1::MODE_FULL);
  Probe probe;
  const PrefillReader reader{.on_header =
                                 [&](const v1::PrefillHeader& header) {
                                   probe.plan = header.plan();
                                   return absl::OkStatus();
                                 },
                             .on_block = [](const auto&, auto) { return absl::OkStatus(); },
                             .interrupt = interrupt};
  ASSIGN_OR_RETURN(const auto trailer, corrector.Stream(request, reader));
  probe.logits.assign(trailer.logits().begin(), trailer.logits().end());
  return probe;
}

absl::StatusOr<std::vector<Probe>> PredictQuestions(const ModelText& model, KvStager& corrector,
                                                    const Interrupt& interrupt) {
  std::vector<Probe> probes;
  for (const char* question : kProbeQuestions) {
    const ChatMessage message{"user", {{question}}};
    ASSIGN_OR_RETURN(const auto segments, model.chat_template->Render({&message, 1}));
    ASSIGN_OR_RETURN(probes.emplace_back(),
                     Predict(corrector, PartOf(segments.at(0).tokens), interrupt));
  }
  return probes;
}

// For K-quants llama.cpp rounds 256 activations to bytes under one scale. Over a whole prompt that
// adds up to an error that is the same at each try, so the hand-over must judge such a file.
double MostPrefillKl(const ModelConfig& config) {
  if (!config.quantization.has_k_quants) return kMostModelKl;
  return config.is_hybrid() ? kMostUnmixedKl : INFINITY;
}

// KL(engine || corrector), of the mean of the engine's answers. The tokens that all of them list
// count singly, and the others as one.
double CoarseKl(const Probe& probe) {
  std::map<TokenId, std::vector<double>> listed;
  for (const std::vector<Logprob>& top : probe.answers)
    for (const auto& [token, logprob] : top) listed[token].push_back(std::exp(logprob));
  const double normalizer = LogNormalizer(probe.logits);
  double kl = 0;
  double their_rest = 1;
  double our_rest = 1;
  for (const auto& [token, shares] : listed) {
    if (token < 0 || token >= probe.logits.size()) return INFINITY;
    if (shares.size() != probe.answers.size()) continue;
    const double theirs = std::reduce(shares.begin(), shares.end()) / shares.size();
    const double ours = probe.logits[token] - normalizer;
    kl += theirs > 0 ? theirs * (std::log(theirs) - ours) : 0;
    their_rest -= theirs;
    our_rest -= std::exp(ours);
  }
  return kl + (their_rest > 0 ? their_rest * std::log(their_rest / std::max(our_rest, 1e-9)) : 0);
}

// Not a number, and so within no bound, if the engine has answered none.
double MeanKl(std::span<const Probe> probes) {
  double total = 0;
  double answered = 0;
  for (const Probe& probe : probes) {
    total += CoarseKl(probe);
    answered += probe.answers.empty() ? 0 : 1;
  }
  return total / answered;
}

absl::Status AskEngine(Connector& connector, const EngineIdentity& engine, Probe& probe,
                       const Interrupt& interrupt, const v1::StagedKv* kv = nullptr,
                       uint32_t nudge = 0) {
  const std::vector<TokenId> tokens = probe.tokens();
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
                                       NewSecret(),
                                       nudge}));
  if (kv != nullptr && !started.hand_over.ok()) {
    return FailedPrecondition("the engine takes no KV from the corrector: {}",
                              Message(started.hand_over));
  }
  ASSIGN_OR_RETURN(const DecodedStep step, started.decoding->Next());
  // llama-server says nothing of a token that ends inside a character.
  if (!step.logprobs.empty() && step.logprobs.size() == step.completion_tokens)
    probe.answers.push_back(step.logprobs[0].top);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> CheckSameModel(const ModelText& model, KvStager& corrector,
                                           Connector& connector, const EngineIdentity& engine,
                                           const Interrupt& interrupt) {
  v1::Part part;
  part.set_text(kProbeQuestions[1]);
  ASSIGN_OR_RETURN(const Probe first, Predict(corrector, part, interrupt));
  const v1::PlanResponse& plan = first.plan;
  ASSIGN_OR_RETURN(const auto own_tokens, model.tokenizer->EncodeText(part.text()));
  if (!std::ranges::equal(own_tokens, plan.token_ids()) ||
      first.logits.size() != model.config.vocabulary ||
      KvShape{plan.layout().layers(), plan.layout().kv_heads(), plan.layout().head_dim()} !=
          model.config.kv()) {
    return FailedPrecondition("the corrector runs {}, another model than this worker's {}",
                              plan.model(), model.name);
  }
  ASSIGN_OR_RETURN(std::vector<Probe> probes, PredictQuestions(model, corrector, interrupt));
  for (Probe& probe : probes) {
    const absl::Status asked = AskEngine(connector, engine, probe, interrupt);
    if (absl::IsInvalidArgument(asked)) {
      return FailedPrecondition("{} may be another model than the corrector's {}: {}", engine.model,
                                plan.model(), Message(asked));
    }
    RETURN_IF_ERROR(asked);
  }
  const double kl = MeanKl(probes);
  if (const double most = MostPrefillKl(model.config); !(kl <= most)) {
    return FailedPrecondition(
        "the engine runs {}, another model than the corrector's {}: their predictions differ by a "
        "KL of {:.3f}, and at most {} is allowed",
        engine.model, plan.model(), kl, most);
  }
  spdlog::info("the engine's {} is a KL of {:.4f} from the corrector", engine.model, kl);
  return plan.model_fingerprint();
}

absl::Status CheckHandOver(const ModelText& model, KvStager& corrector, Connector& connector,
                           const EngineIdentity& engine, const Interrupt& interrupt) {
  ASSIGN_OR_RETURN(std::vector<Probe> probes, PredictQuestions(model, corrector, interrupt));
  ASSIGN_OR_RETURN(const auto recall, model.tokenizer->EncodeText(kRecallProbe));
  ASSIGN_OR_RETURN(probes.emplace_back(), Predict(corrector, PartOf(recall), interrupt));
  // A nudge to the KV draws part of the engine's rounding anew, and leaves a difference of weights
  // as it is. Over n tries the KL of the mean falls to about 1/n at best.
  double kl = 0;
  for (int tries = 1; tries <= kMostTries; ++tries) {
    for (Probe& probe : probes) {
      ASSIGN_OR_RETURN(const auto staged, StageInFull(corrector, probe.tokens(), interrupt));
      RETURN_IF_ERROR(AskEngine(connector, engine, probe, interrupt, &staged.kv(), tries - 1));
    }
    kl = MeanKl(probes);
    spdlog::debug("from the corrector's KV, the engine differs by a KL of {:.4f} at try {}", kl,
                  tries);
    if (kl <= kMostModelKl) return absl::OkStatus();
    if (!(kl * tries / kMostTries <= kMostModelKl)) break;
  }
  return FailedPrecondition(
      "the engine runs {}, another model than the corrector's {}: from the corrector's KV, its "
      "predictions differ by a KL of {:.3f}, and at most {} is allowed",
      engine.model, probes[0].plan.model(), kl, kMostModelKl);
}

}  // namespace memshift
