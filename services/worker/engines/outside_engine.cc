#include "services/worker/engines/outside_engine.h"

#include <spdlog/spdlog.h>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "base/secret.h"
#include "base/status.h"
#include "services/common/chat_messages.h"
#include "services/worker/engines/answer_start.h"
#include "services/worker/engines/engine_check.h"

namespace memshift {
namespace {

constexpr absl::Duration kCorrectorStartPatience = absl::Minutes(10);
constexpr absl::Duration kCheckPatience = absl::Seconds(30);

// The engine's own prefill would fail in the same way.
bool IsClientsFault(const absl::Status& status) {
  return absl::IsInvalidArgument(status) || absl::IsNotFound(status) || absl::IsOutOfRange(status);
}

template <typename T>
std::span<const T> SpanOf(const google::protobuf::RepeatedField<T>& values) {
  return {values.data(), static_cast<size_t>(values.size())};
}

// Tells the corrector when an answer has ended, in whatever way.
class ReportedAnswer final : public Decoding {
 public:
  ReportedAnswer(KvStager& corrector, v1::StagedKv ticket)
      : corrector_(corrector), ticket_(std::move(ticket)) {}
  ~ReportedAnswer() override {
    answer.reset();
    if (!ticket_.ticket().empty()) corrector_.Release(ticket_, tokens_).IgnoreError();
  }

  absl::StatusOr<DecodedStep> Next() override {
    ASSIGN_OR_RETURN(DecodedStep step, answer->Next());
    tokens_ = step.completion_tokens;
    return step;
  }

  std::unique_ptr<Decoding> answer;

 private:
  KvStager& corrector_;
  const v1::StagedKv ticket_;
  int tokens_ = 0;
};

class OutsideEngine final : public Engine {
 public:
  OutsideEngine(const ModelText& model, EngineOptions options, KvStager& corrector)
      : model_(model),
        options_(std::move(options)),
        corrector_(corrector),
        connector_((options_.kind == "vllm" ? ConnectVllm : ConnectLlamaServer)(
            options_, model.config, corrector_)) {}

  absl::StatusOr<std::unique_ptr<Decoding>> Begin(const ChatRequest& request,
                                                  const Interrupt& interrupt,
                                                  PromptReport& report) override {
    auto decoding = Start(request, interrupt, report);
    if (absl::IsFailedPrecondition(decoding.status())) {
      return Unavailable("{}", Message(decoding.status()));
    }
    return decoding;
  }

  absl::StatusOr<v1::PlanResponse> Plan(const Caller& caller,
                                        const v1::PlanRequest& request) override {
    return corrector_.Plan(caller, request);
  }

  absl::Status Readiness() override {
    const Interrupt late = [end = absl::Now() + kCheckPatience] {
      return absl::Now() < end ? absl::OkStatus()
                               : Unavailable("the engine is slow to answer, or is being checked");
    };
    return check_.Run("", late).status();
  }

 private:
  absl::StatusOr<std::unique_ptr<Decoding>> Start(const ChatRequest& request,
                                                  const Interrupt& interrupt,
                                                  PromptReport& report) {
    if (model_.config.is_hybrid()) {
      const absl::Status why =
          Unimplemented("this engine takes no recurrent state, and prefills by itself");
      ASSIGN_OR_RETURN(const std::vector<TokenId> tokens, TokensWithoutKv(request, why));
      report = OwnPrefillReport(request, tokens, "recurrent_layers", why);
      const auto plan = PlanFor(request);
      return PrefillInEngine(request, tokens, plan.value_or(v1::PlanResponse()), interrupt);
    }
    v1::StageRequest stage;
    *stage.mutable_prompt() = request.prefill.prompt();
    *stage.mutable_reuse() = request.prefill.reuse();
    if (request.prefill.has_session()) *stage.mutable_session() = request.prefill.session();
    if (stage.session().kv_budget() > 0) {
      ASSIGN_OR_RETURN(const auto engine, check_.Run("", interrupt));
      stage.mutable_session()->set_engine_context(engine.context);
    }
    if (options_.passes_through) *stage.mutable_engine() = costs_.Describe();
    stage.set_reports_answer(true);
    const absl::StatusOr<v1::StageResponse> staged =
        corrector_.Stage({.tenant = request.tenant, .interrupt = interrupt}, stage);
    if (!staged.ok()) {
      RETURN_IF_ERROR(interrupt());
      if (IsClientsFault(staged.status())) return staged.status();
      ASSIGN_OR_RETURN(const std::vector<TokenId> tokens,
                       TokensWithoutKv(request, staged.status()));
      report = OwnPrefillReport(request, tokens, "corrector_unavailable", staged.status());
      return PrefillInEngine(request, tokens, /*plan=*/{}, interrupt);
    }
    auto reported = std::make_unique<ReportedAnswer>(corrector_, staged->answer());
    ASSIGN_OR_RETURN(reported->answer, staged->has_kv()
                                           ? HandOver(request, *staged, interrupt, report)
                                           : PassThrough(request, *staged, interrupt, report));
    return reported;
  }

  absl::StatusOr<std::unique_ptr<Decoding>> PassThrough(const ChatRequest& request,
                                                        const v1::StageResponse& staged,
                                                        const Interrupt& interrupt,
                                                        PromptReport& report) {
    const std::span<const TokenId> tokens = SpanOf(staged.plan().token_ids());
    report = {staged.report(), static_cast<int>(tokens.size()), "none", 0,
              request.StartAfter(chat_template_, tokens)};
    return PrefillInEngine(request, tokens, staged.plan(), interrupt, !staged.has_held_tokens());
  }

  absl::StatusOr<std::unique_ptr<Decoding>> HandOver(const ChatRequest& request,
                                                     const v1::StageResponse& staged,
                                                     const Interrupt& interrupt,
                                                     PromptReport& report) {
    absl::Cleanup release = [&] { corrector_.Release(staged.kv(), 0).IgnoreError(); };
    const std::span<const TokenId> whole = SpanOf(staged.plan().token_ids());
    std::vector<TokenId> tokens(staged.token_ids().begin(), staged.token_ids().end());
    ASSIGN_OR_RETURN(const auto engine, check_.Run(staged.plan().model_fingerprint(), interrupt));
    ASSIGN_OR_RETURN(Completion completion, Describe(request, engine, tokens, interrupt));
    completion.kv = &staged.kv();
    completion.kv_rows = tokens.size();
    completion.pruned = tokens.size() < whole.size();
    report = {staged.report(), static_cast<int>(whole.size()), "none", 0,
              request.StartAfter(chat_template_, whole)};
    const auto first =
        DrawFirstToken(model_, request, whole, SpanOf(staged.logits()), completion.max_tokens);
    if (first) {
      if (!first->step.finish_reason.empty()) return JoinAnswer(model_, request, first, nullptr);
      tokens.push_back(first->token);
      completion.tokens = tokens;
      --completion.max_tokens;
    }
    std::move(release).Cancel();
    auto started = costs_.Complete(completion, !staged.has_held_tokens());
    absl::Status fault = started.ok() ? started->hand_over : started.status();
    if (fault.ok()) {
      report.transfer = connector_->transfer();
      report.loaded_tokens = started->loaded_tokens;
      return JoinAnswer(model_, request, first, std::move(started->decoding));
    }
    RETURN_IF_ERROR(interrupt());
    if (absl::IsInvalidArgument(fault)) return fault;
    report = OwnPrefillReport(request, whole, "hand_over_failed", fault);
    const std::string& shared_salt = staged.kv().shared_salt();
    const std::string& exact_salt = staged.plan().exact_salt();
    if (started.ok() && !completion.pruned && (shared_salt.empty() || shared_salt == exact_salt))
      return JoinAnswer(model_, request, {}, std::move(started->decoding));
    started = fault;  // Ends an answer to the live tokens alone, or on an earlier turn's repair.
    return PrefillInEngine(request, whole, staged.plan(), interrupt);
  }

  // With no salt from the corrector, which alone hears of erasures, nothing cached is shared.
  absl::StatusOr<std::unique_ptr<Decoding>> PrefillInEngine(const ChatRequest& request,
                                                            std::span<const TokenId> tokens,
                                                            const v1::PlanResponse& plan,
                                                            const Interrupt& interrupt,
                                                            bool is_uncached = false) {
    const std::string& salt = plan.exact_salt();
    ASSIGN_OR_RETURN(const auto engine, check_.Run(plan.model_fingerprint(), interrupt));
    ASSIGN_OR_RETURN(Completion completion, Describe(request, engine, tokens, interrupt));
    completion.salt =
        request.prefill.reuse().mode() == v1::MODE_FULL || salt.empty() ? NewSecret() : salt;
    ASSIGN_OR_RETURN(StartedCompletion started, costs_.Complete(completion, is_uncached));
    return JoinAnswer(model_, request, {}, std::move(started.decoding));
  }

  absl::StatusOr<Completion> Describe(const ChatRequest& request, const EngineIdentity& engine,
                                      std::span<const TokenId> tokens,
                                      const Interrupt& interrupt) const {
    const int context = std::min(engine.context, model_.config.context);
    if (tokens.size() >= context) {
      return OutOfRange("the prompt has {} tokens, but the engine's context is {}", tokens.size(),
                        context);
    }
    return Completion{
        request,
        interrupt,
        engine.model,
        tokens,
        std::min<int>(request.max_tokens.value_or(INT32_MAX), context - tokens.size()),
        request.rules.is_free()
            ? ""
            : AnswerGrammar(chat_template_.format(), request.StartAfter(chat_template_, tokens),
                            request.rules),
        chat_template_.spelling().shown()};
  }

  absl::StatusOr<v1::PlanResponse> PlanFor(const ChatRequest& request) const {
    v1::PlanRequest asked;
    *asked.mutable_prompt() = request.prefill.prompt();
    *asked.mutable_session() = request.prefill.session();
    asked.set_wants_salt(true);
    return corrector_.Plan({request.tenant}, asked);
  }

  // Only the corrector can read a stored note, so a prompt that names one still needs it.
  absl::StatusOr<std::vector<TokenId>> TokensWithoutKv(const ChatRequest& request,
                                                       const absl::Status& fault) const {
    const v1::Prompt& prompt = request.prefill.prompt();
    if (request.is_plain()) {
      const auto& ids = prompt.segments().parts(0).tokens().ids();
      return std::vector(ids.begin(), ids.end());
    }
    size_t bytes = 0;
    for (const v1::ChatMessage& message : prompt.chat().messages()) {
      for (const v1::Part& part : message.parts()) {
        bytes += part.text().size();
        if (part.memory().id().empty() || !part.text().empty()) continue;
        if (absl::IsDeadlineExceeded(fault)) return fault;
        ASSIGN_OR_RETURN(const auto plan, PlanFor(request));
        return std::vector(plan.token_ids().begin(), plan.token_ids().end());
      }
    }
    if (bytes > model_.config.context * model_.tokenizer->longest_token_bytes()) {
      return OutOfRange("{} bytes of text are past the model's context", bytes);
    }
    ASSIGN_OR_RETURN(const auto messages, ToChatMessages(prompt.chat()));
    ASSIGN_OR_RETURN(const auto segments, RenderChat(chat_template_, prompt.chat(), messages));
    std::vector<TokenId> tokens;
    for (const Segment& segment : segments)
      std::ranges::copy(segment.tokens, back_inserter(tokens));
    return tokens;
  }

  PromptReport OwnPrefillReport(const ChatRequest& request, std::span<const TokenId> tokens,
                                const char* reason, const absl::Status& fault) const {
    PromptReport report{.tokens = static_cast<int>(tokens.size()),
                        .transfer = "none",
                        .loaded_tokens = 0,
                        .start = request.StartAfter(chat_template_, tokens)};
    report.prefill.set_fresh_tokens(report.tokens);
    report.prefill.set_live_tokens(report.tokens);
    report.prefill.mutable_fallback()->set_reason(reason);
    report.prefill.mutable_fallback()->set_detail(Message(fault));
    return report;
  }

  const ModelText& model_;
  const ChatTemplate& chat_template_ = *model_.chat_template;
  const EngineOptions options_;
  KvStager& corrector_;
  const std::unique_ptr<Connector> connector_;
  EngineCosts costs_{model_, corrector_, *connector_};
  EngineCheck check_{model_, corrector_, *connector_, options_.passes_through ? &costs_ : nullptr};
};

}  // namespace

absl::Status CheckEngineOptions(const EngineOptions& options) {
  if (options.is_outside() == options.url.empty()) {
    return InvalidArgument("--engine vllm or llama-server and --engine-url go together");
  }
  if (options.kind == "llama-server" && !std::filesystem::is_directory(options.slot_folder)) {
    return InvalidArgument("--slot-save-path must name the folder of llama-server's same flag");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> AskModelName(KvStager& corrector) {
  v1::PlanRequest request;
  request.mutable_prompt()->mutable_segments()->add_parts()->mutable_tokens()->add_ids(0);
  const absl::Time end = absl::Now() + kCorrectorStartPatience;
  for (bool first = true;; first = false) {
    const absl::StatusOr<v1::PlanResponse> plan = corrector.Plan({}, request);
    if (plan.ok()) return plan->model();
    if (!absl::IsUnavailable(plan.status()) || absl::Now() > end) return plan.status();
    if (first) spdlog::info("there is no --model, so waiting for the corrector");
    absl::SleepFor(absl::Milliseconds(250));
  }
}

absl::StatusOr<std::unique_ptr<Engine>> MakeOutsideEngine(const ModelText& model,
                                                          const EngineOptions& options,
                                                          KvStager& corrector) {
  auto engine = std::make_unique<OutsideEngine>(model, options, corrector);
  absl::Status status = engine->Readiness();
  if (absl::IsFailedPrecondition(status)) return status;
  if (!status.ok()) spdlog::warn("not ready yet: {}", Message(status));
  return engine;
}

}  // namespace memshift
