#include "core/reuse/generation.h"

#include <numeric>

namespace memshift {
namespace {

constexpr int kGrowthRows = 64;

}  // namespace

PromptKv PromptKv::Of(std::vector<TokenId> tokens, PrefillResult prefill) {
  prefill.rows.Append(std::move(prefill.spare));
  return {.tokens = std::move(tokens),
          .rows = std::move(prefill.rows),
          .logits = std::move(prefill.logits),
          .stale = std::move(prefill.stale),
          .exact_tokens = prefill.report.exact_tokens,
          .state = std::move(prefill.state)};
}

Generation::Generation(const Runtime& runtime, Evictor& pool, PromptKv prompt,
                       GenerationOptions options, std::unique_ptr<Constraint> constraint)
    : runtime_(runtime),
      pool_(pool),
      options_(std::move(options)),
      constraint_(std::move(constraint)),
      sampler_(options_.sampling, prompt.tokens),
      rows_(std::move(prompt.state)),
      paged_(std::move(prompt.paged)),
      logits_(std::move(prompt.logits)) {
  rows_.Append(std::move(prompt.rows));
  if (prompt.live.empty()) {
    prompt.live.resize(prompt.tokens.size());
    std::iota(prompt.live.begin(), prompt.live.end(), 0);
    prompt.positions = prompt.live;
  }
  positions_ = prompt.positions;
  // The last token of an answer is never fed back, so it needs no row.
  const int room = std::min<int>(config_.context - positions_.back() - 1,
                                 pool.pool().rows().capacity() - state_rows_ - positions_.size());
  max_tokens_ = std::min(options_.max_tokens.value_or(INT32_MAX), std::max(room, 0) + 1);
  StartGuard(prompt);
}

// The guard counts rows, which in a session are only the live tokens.
void Generation::StartGuard(const PromptKv& prompt) {
  const auto entry_of = [&](int token) -> int {
    return std::ranges::lower_bound(prompt.live, token) - prompt.live.begin();
  };
  std::vector<TokenSpan> stale;
  for (const TokenSpan& span : prompt.stale) {
    const int first = std::max(entry_of(span.first), stale.empty() ? 0 : stale.back().end());
    if (first < entry_of(span.end())) stale.push_back({first, entry_of(span.end()) - first});
  }
  std::vector<TokenId> live(prompt.live.size());
  for (size_t entry = 0; entry < live.size(); ++entry)
    live[entry] = prompt.tokens[prompt.live[entry]];
  guard_.emplace(*runtime_.tokenizer, std::move(live), std::move(stale),
                 entry_of(prompt.exact_tokens), prompt.live.size() < prompt.tokens.size());
}

absl::StatusOr<Generation::Token> Generation::Next() {
  while (sent_ == safe_) RETURN_IF_ERROR(Draw());
  Token token{drawn_[sent_++]};
  if (options_.top_logprobs) {
    token.logprobs = std::move(logprobs_.front());
    logprobs_.pop_front();
  }
  if (sent_ == drawn_.size()) token.finish_reason = finish_reason_;
  return token;
}

TokenId Generation::Sample() {
  if (proposed_) return sampler_.Settle(*proposed_, logits_);
  if (constraint_ == nullptr) return sampler_.Next(logits_);
  return sampler_.Next(logits_, std::bind_front(&Constraint::Allows, constraint_.get()),
                       std::bind_front(&Constraint::KeepNear, constraint_.get()));
}

// Draws one token, and asks the guard.
absl::Status Generation::Draw() {
  if (computed_ < drawn_.size()) RETURN_IF_ERROR(Compute({.decodes = true, .scans = true}));
  const TokenId token = drawn_.emplace_back(Sample());
  if (constraint_) RETURN_IF_ERROR(constraint_->Push(token));
  if (options_.top_logprobs)
    logprobs_.push_back(LogprobsOf(token, logits_, *options_.top_logprobs));
  if (drawn_.size() == max_tokens_) finish_reason_ = "length";
  if (IsStop(token) || (constraint_ && constraint_->IsComplete())) finish_reason_ = "stop";
  const AnswerGuard::Verdict verdict = guard_->Check(drawn_, !finish_reason_.empty());
  safe_ = verdict.safe;
  return verdict.mend.empty() ? absl::OkStatus() : Mend(verdict.mend);
}

// Takes back the tokens that are not safe, and computes these entries and the rest of the answer.
absl::Status Generation::Mend(std::span<const int32_t> entries) {
  if (constraint_) constraint_->TakeBack(drawn_.size() - safe_);
  drawn_.resize(safe_);
  if (options_.top_logprobs) logprobs_.resize(safe_ - sent_);
  finish_reason_.clear();
  sampler_.Rewind(drawn_);

  rows_ = rows_.Without(entries);
  RETURN_IF_ERROR(
      runtime_.scheduler->Grow(pool_, options_.tenant, entries.size(), options_.interrupt, rows_));
  rows_.Spread(entries);
  Sequence sequence;
  for (const int32_t entry : entries) {
    sequence.computed.push_back({entry, positions_[entry], guard_->prompt()[entry]});
  }
  computed_ = 0;
  return Compute(std::move(sequence));
}

// Adds the drawn tokens that lack their KV to the sequence, and runs it.
absl::Status Generation::Compute(Sequence sequence) {
  const int first = positions_.size();
  const int count = first + drawn_.size();
  if (const int held = rows_.size() - state_rows_; held < count) {
    const int more = std::min(count + kGrowthRows, first + max_tokens_ - 1) - held;
    RETURN_IF_ERROR(
        runtime_.scheduler->Grow(pool_, options_.tenant, more, options_.interrupt, rows_));
  }
  sequence.slots = rows_.slots().subspan(state_rows_, count);
  for (; computed_ < drawn_.size(); ++computed_) {
    sequence.computed.push_back(
        {first + computed_, positions_.back() + 1 + computed_, drawn_[computed_]});
  }
  if (const auto state = rows_.slots().first(state_rows_); !state.empty())
    sequence.state = {state, {{sequence.computed.size(), state}}};
  sequence.paged = &paged_;
  sequence.logits = std::move(logits_);
  if (sequence.decodes && constraint_ == nullptr && ForwardPass::CanDraw(*runtime_.model))
    sequence.draw = sampler_.Delegate();
  if (sequence.draw) sequence.draw->keeps_logits = options_.top_logprobs.has_value();
  const auto ran = runtime_.scheduler->Run({.pool = &pool_.pool(),
                                            .sequences = {&sequence},
                                            .priority = options_.priority,
                                            .tenant = options_.tenant,
                                            .interrupt = options_.interrupt});
  logits_ = std::move(sequence.logits);
  proposed_ = sequence.draw ? std::optional(sequence.drawn) : std::nullopt;
  paged_reads_ += sequence.paged_reads;
  return ran.status();
}

AnswerKv Generation::Answer() const {
  const int said = sent_ - (sent_ > 0 && IsStop(drawn_[sent_ - 1]) ? 1 : 0);
  return {{drawn_.begin(), drawn_.begin() + said},
          rows_.Share(positions_.size(), state_rows_ > 0 ? 0 : std::min(said, computed_))};
}

}  // namespace memshift
