#include "eval/harness/trial.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/sha256.h"
#include "core/model/sampler.h"
#include "core/reuse/greedy_answer.h"
#include "core/text/tokenizer/detokenizer.h"

namespace memshift {
namespace {

constexpr size_t kMostBatchCases = 16;
constexpr char kTenant[] = "trial";

double MillisecondsSince(absl::Time start) {
  return absl::ToDoubleMilliseconds(absl::Now() - start);
}

}  // namespace

void ScoreAlong(const Draft& reference, std::span<const float> logits, Outcome& outcome) {
  const size_t width = reference.next.size();
  const size_t count = reference.logits.size() / width;
  double kl = 0;
  double same = 0;
  for (size_t i = 0; i < count; ++i) {
    const auto own = logits.subspan(i * width, width);
    kl += KlDivergence(std::span(reference.logits).subspan(i * width, width), own);
    same += Likeliest(own) == reference.tokens[i];
  }
  outcome.kl = kl / count;
  outcome.top1 = same / count;
}

absl::StatusOr<std::unique_ptr<Trial>> Trial::Create(const Runtime& runtime,
                                                     std::vector<Variant> variants,
                                                     TrialOptions options) {
  const int rows = runtime.PoolRows(options.sizes.kv_pool);
  const size_t chunk_bytes =
      options.sizes.chunk_cache > 0 ? options.sizes.chunk_cache : 4 * runtime.DefaultKvBytes();
  const KvBudgets budgets{rows, rows / 2, options.keeps_repaired ? rows / 2 : 0, chunk_bytes};
  std::unique_ptr<Trial> trial(new Trial(runtime, std::move(variants), std::move(options)));
  ASSIGN_OR_RETURN(trial->reference_memory_, KvMemory::Create(*runtime.model, {rows, rows}));
  ASSIGN_OR_RETURN(trial->memory_, KvMemory::Create(*runtime.model, budgets));
  trial->library_.emplace(runtime, *trial->memory_);
  for (const Variant& variant : trial->variants_) {
    RETURN_IF_ERROR(trial->library_->Encoder(variant.context).status());
  }
  return trial;
}

absl::Status Trial::Check(const Case& given) const {
  const ModelConfig& config = runtime_.model->config();
  const int most = std::min(config.context, memory_->pool().rows().capacity());
  if (given.rows() > most) {
    return OutOfRange("the prompt and its answer take {} tokens, but {} holds {}", given.rows(),
                      most == config.context ? "the model's context" : "--kv-pool", most);
  }
  if (given.prompt.tokens.empty() || std::ranges::max(given.prompt.tokens) >= config.vocabulary) {
    return OutOfRange("the prompt is empty, or has a token that the model lacks");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> Trial::Digest() {
  FieldHasher hasher;
  hasher.Add(runtime_.model->fingerprint()).Add(runtime_.backend->traits().name);
  for (const Variant& variant : variants_) {
    const PrefillOptions chosen = variant.Options();
    ASSIGN_OR_RETURN(const ChunkEncoder* encoder, library_->Encoder(variant.context));
    hasher.Add(encoder->Digest({}))
        .Add(fmt::format("{} {} {} {} {}", chosen.Repairer(), chosen.WantsGuard(),
                         CodecName(variant.codec), options_.generate, options_.timed));
  }
  return hasher.Finish();
}

absl::StatusOr<Trial::Results> Trial::RunSome(std::span<const Case> cases,
                                              const std::function<void(double)>& on_progress) {
  // Running cases must leave room for kept prefixes, and for what the guard computes again.
  const int room = memory_->pool().rows().capacity() / 2;
  size_t count = 1;
  for (int rows = cases[0].rows(); count < std::min(batch_cases_, cases.size()); ++count) {
    rows += cases[count].rows();
    if (rows > room) break;
  }
  cases = cases.first(count);
  batch_cases_ = options_.timed ? 1 : std::min(2 * batch_cases_, kMostBatchCases);

  // The reference takes about a third of the time.
  Results results(count);
  std::vector<Draft> references;
  for (size_t i = 0; i < count; ++i) {
    ASSIGN_OR_RETURN(
        const PrefillResult prefill,
        Start(*reference_memory_, cases[i], {.mode = Mode::kExact}, {}, results[i].emplace_back()));
    ASSIGN_OR_RETURN(references.emplace_back(), DraftOf(*reference_memory_, cases[i], prefill));
    on_progress((i + 1) / 3.0);
  }
  const absl::Time start = absl::Now();
  RETURN_IF_ERROR(Answerer(*runtime_.scheduler, reference_memory_->pool(), options_.interrupt)
                      .Finish(references));
  if (options_.timed) results[0][0].total_ms = results[0][0].ttft_ms + MillisecondsSince(start);
  for (size_t i = 0; i < count; ++i) results[i][0].answer = AnswerText(references[i].tokens);
  for (size_t i = 0; i < variants_.size(); ++i) {
    RETURN_IF_ERROR(Compare(variants_[i], cases, references, results));
    on_progress(count * (1 + 2.0 * (i + 1) / variants_.size()) / 3);
  }
  return results;
}

absl::Status Trial::Compare(const Variant& variant, std::span<const Case> cases,
                            std::span<const Draft> references, Results& results) {
  ASSIGN_OR_RETURN(const auto chunks, FindChunks(variant, cases));
  const PrefillOptions options = variant.Options();
  std::vector<PrefillResult> prefills;
  std::vector<Draft> drafts;
  for (size_t i = 0; i < cases.size(); ++i) {
    ASSIGN_OR_RETURN(prefills.emplace_back(),
                     Start(*memory_, variant.reordered ? cases[i].Reordered() : cases[i], options,
                           chunks[i], results[i].emplace_back()));
    ASSIGN_OR_RETURN(drafts.emplace_back(), DraftOf(*memory_, cases[i], prefills[i]));
  }
  const Answerer answerer(*runtime_.scheduler, memory_->pool(), options_.interrupt);
  RETURN_IF_ERROR(answerer.Follow(drafts, references));
  for (size_t i = 0; i < cases.size(); ++i) {
    ScoreAlong(references[i], drafts[i].logits, results[i].back());
  }
  if (!options_.generate) return absl::OkStatus();
  if (options.WantsGuard()) {
    drafts.clear();
    for (size_t i = 0; i < cases.size(); ++i) {
      RETURN_IF_ERROR(AnswerGuarded(cases[i], std::move(prefills[i]), results[i].back()));
    }
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(answerer.Finish(drafts));
  for (size_t i = 0; i < cases.size(); ++i) results[i].back().answer = AnswerText(drafts[i].tokens);
  return absl::OkStatus();
}

absl::Status Trial::AnswerGuarded(const Case& given, PrefillResult prefill,
                                  Outcome& outcome) const {
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(
      const GreedyAnswer answer,
      AnswerGreedily(
          runtime_, *memory_, given.prompt, std::move(prefill),
          {.max_tokens = given.answer_tokens, .tenant = kTenant, .interrupt = options_.interrupt}));
  if (options_.timed) outcome.total_ms = outcome.ttft_ms + MillisecondsSince(start);
  outcome.ttft_ms += absl::ToDoubleMilliseconds(answer.first_sent - start);
  outcome.answer = AnswerText(answer.tokens);
  double note_tokens = 0;
  for (const PromptMemory& memory : given.prompt.memories) note_tokens += memory.tokens;
  for (const GuardStep& step : answer.steps) {
    outcome.cost += step.tokens / note_tokens;
    outcome.stepped_in = 1;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Chunks>> Trial::FindChunks(const Variant& variant,
                                                      std::span<const Case> cases) {
  if (variant.reordered) return std::vector<Chunks>(cases.size());
  std::vector<Chunks> chunks;
  for (const Case& given : cases) {
    const std::vector<PromptMemory>& memories = given.prompt.memories;
    ASSIGN_OR_RETURN(chunks.emplace_back(), library_->Get(given.prompt, variant.context,
                                                          variant.codec, options_.interrupt));
    if (!options_.cold) continue;
    for (size_t i = 0; i < memories.size(); ++i) {
      if (!used_notes_.contains(memories[i].key + given.user)) chunks.back()[i] = nullptr;
    }
    for (const PromptMemory& memory : memories) used_notes_.insert(memory.key + given.user);
  }
  return chunks;
}

absl::StatusOr<PrefillResult> Trial::Start(KvMemory& memory, const Case& given,
                                           PrefillOptions options, const Chunks& chunks,
                                           Outcome& outcome) const {
  options.tenant = kTenant;
  options.user = given.user;
  const absl::Time start = absl::Now();
  if (options.WantsGuard()) {
    ASSIGN_OR_RETURN(options.choice, ChoosePassages(runtime_, given.prompt, Caution::kNormal));
  }
  ASSIGN_OR_RETURN(PrefillResult result,
                   Prefill(*runtime_.scheduler, memory, given.prompt, options,
                           {.interrupt = options_.interrupt, .fetch = FetchFrom(chunks)}));
  outcome.ttft_ms = MillisecondsSince(start);
  if (options.mode == Mode::kRepair) outcome.cost = result.report.cost;
  for (const auto& chunk : chunks) outcome.chunk_bytes += chunk == nullptr ? 0 : chunk->bytes();
  return result;
}

absl::StatusOr<Draft> Trial::DraftOf(KvMemory& memory, const Case& given,
                                     const PrefillResult& prefill) const {
  Draft draft{.prompt_tokens = prefill.rows.size(),
              .most_tokens = given.answer_tokens,
              .next = prefill.logits};
  draft.rows = prefill.rows.Share(prefill.rows.slots());
  RETURN_IF_ERROR(runtime_.scheduler->Grow(
      memory.evictor(), kTenant, given.rows() - draft.rows.size(), options_.interrupt, draft.rows));
  return draft;
}

std::string Trial::AnswerText(std::span<const TokenId> tokens) const {
  Detokenizer detokenizer(*runtime_.tokenizer);
  std::string text;
  for (const TokenId token : tokens) text += detokenizer.Push(token);
  return text + detokenizer.Flush();
}

}  // namespace memshift
