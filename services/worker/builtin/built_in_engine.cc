#include "services/worker/builtin/built_in_engine.h"

#include "core/text/tokenizer/detokenizer.h"

namespace memshift {
namespace {

// Admitted with a prompt, so that most answers never wait for rows.
constexpr int kMostSpareRows = 512;

class BuiltInDecoding final : public Decoding {
 public:
  BuiltInDecoding(const Runtime& runtime, Evictor& pool, DeliveredKv prompt,
                  GenerationOptions options, std::unique_ptr<Constraint> constraint, bool continues)
      : runtime_(runtime),
        detokenizer_(runtime.chat_template->spelling(), continues),
        keep_answer_(std::move(prompt.keep_answer)),
        is_exact_(prompt.report.session_tokens() + prompt.report.repaired_tokens() +
                      prompt.report.probe_tokens() ==
                  0),
        generation_(runtime, pool, std::move(prompt.kv), std::move(options),
                    std::move(constraint)) {}

  absl::StatusOr<DecodedStep> Next() override {
    ASSIGN_OR_RETURN(Generation::Token token, generation_.Next());
    DecodedStep step{.completion_tokens = ++tokens_,
                     .finish_reason = token.finish_reason,
                     .paged_reads = generation_.paged_reads()};
    if (token.logprobs) step.logprobs.push_back(*std::move(token.logprobs));
    if (std::ranges::count(runtime_.config.stop_tokens, token.id) == 0)
      step.text = detokenizer_.Push(token.id);
    if (!step.finish_reason.empty()) step.text += detokenizer_.Flush();
    for (; reported_steps_ < generation_.steps().size(); ++reported_steps_) {
      const GuardStep& taken = generation_.steps()[reported_steps_];
      v1::GuardStep& told = step.guard_steps.emplace_back();
      told.set_reason(std::string(taken.reason));
      told.set_answer_token(taken.answer_token);
      told.set_tokens(taken.tokens);
    }
    return step;
  }

  void Finish() override {
    AnswerKv answer = generation_.Answer();
    answer.is_exact = is_exact_;
    if (answer.rows.size() > 0) keep_answer_(std::move(answer));
  }

 private:
  const Runtime& runtime_;
  Detokenizer detokenizer_;
  const std::function<void(AnswerKv)> keep_answer_;
  const bool is_exact_;
  Generation generation_;
  int tokens_ = 0;
  size_t reported_steps_ = 0;
};

class BuiltInEngine final : public Engine {
 public:
  BuiltInEngine(const Runtime& runtime, KvSource& source) : runtime_(runtime), source_(source) {}

  absl::StatusOr<std::unique_ptr<Decoding>> Begin(const ChatRequest& request,
                                                  const Interrupt& interrupt,
                                                  PromptReport& report) override {
    v1::PrefillRequest prefill = request.prefill;
    prefill.set_guards_answer(true);
    prefill.set_reads_pages(true);
    const int spare_rows = std::min(request.max_tokens.value_or(INT32_MAX) - 1, kMostSpareRows);
    ASSIGN_OR_RETURN(DeliveredKv prompt,
                     source_.Prefill({.tenant = request.tenant, .interrupt = interrupt},
                                     std::move(prefill), spare_rows));
    report = {prompt.report, static_cast<int>(prompt.kv.tokens.size()), prompt.transfer};
    const ChatTemplate& chat_template = *runtime_.chat_template;
    report.start = request.StartAfter(chat_template, prompt.kv.tokens);
    std::unique_ptr<Constraint> constraint;
    if (!request.rules.is_free()) {
      ASSIGN_OR_RETURN(constraint, grammars_.Compile(AnswerGrammar(chat_template.format(),
                                                                   report.start, request.rules)));
    }
    GenerationOptions options{.max_tokens = request.max_tokens,
                              .sampling = request.sampling,
                              .top_logprobs = request.top_logprobs,
                              .tenant = request.tenant,
                              .interrupt = interrupt};
    return std::make_unique<BuiltInDecoding>(runtime_, source_.pool(), std::move(prompt),
                                             std::move(options), std::move(constraint),
                                             request.continues_text());
  }

  absl::StatusOr<v1::PlanResponse> Plan(const Caller& caller,
                                        const v1::PlanRequest& request) override {
    return source_.Plan(caller, request);
  }

  absl::Status Readiness() override { return source_.Readiness(); }
  void Forget(const v1::NoteEvent* erasure) override { source_.Forget(erasure); }
  int64_t KvBytes() override { return runtime_.config.kv().token_bytes() * source_.HeldRows(); }

 private:
  const Runtime& runtime_;
  KvSource& source_;
  const Grammars grammars_{runtime_.chat_template->spelling(), runtime_.config.stop_tokens};
};

}  // namespace

std::unique_ptr<Engine> MakeBuiltInEngine(const Runtime& runtime, KvSource& source) {
  return std::make_unique<BuiltInEngine>(runtime, source);
}

}  // namespace memshift
