#include "eval/sessions/session_runner.h"

#include <algorithm>

namespace memshift {
namespace {

constexpr int kNoteRows = 4096;  // for encoding notes, and for them in a prompt

}  // namespace

absl::StatusOr<std::unique_ptr<SessionRunner>> SessionRunner::Create(
    const SessionRunOptions& options, int sessions) {
  ASSIGN_OR_RETURN(auto requests, ReadRuns(options.sample));
  std::unique_ptr<SessionRunner> runner(new SessionRunner(options));
  ASSIGN_OR_RETURN(runner->runtime_, Runtime::Load(options.runtime));
  const Runtime& runtime = *runner->runtime_;
  if (!options.head.empty()) {
    ASSIGN_OR_RETURN(runner->head_, RetentionHead::Load(options.head, *runtime.model));
  }
  RunSample sample = options.sample;
  if (options.budget == 0) sample.min_history = std::max(sample.min_history, kUsualAllowance + 1);
  ASSIGN_OR_RETURN(runner->runs_,
                   CutIntoTurns(runtime, sample, std::move(requests), options.budget));

  int longest = 0;
  for (const RecordedRun& run : runner->runs_) {
    longest =
        std::max<int>(longest, run.turns.back().transcript.size() + run.turns.back().reply.size());
  }
  const int rows = (sessions + 1) * longest + kNoteRows;
  ASSIGN_OR_RETURN(
      runner->memory_,
      KvMemory::Create(*runtime.model,
                       {.pool_rows = rows,
                        .exact_rows = rows,
                        .chunk_bytes = static_cast<size_t>(runtime.DefaultKvBytes())}));
  runner->notes_.emplace(runtime, *runner->memory_);
  runner->pages_.emplace(SIZE_MAX, nullptr);
  runner->table_.emplace(*runner->memory_, SessionLimits{});
  runner->context_.emplace(
      SessionContext{*runtime.scheduler, *runner->memory_, *runner->pages_, runner->head_.get()});
  return runner;
}

int SessionRunner::BudgetOf(const RecordedRun& run) const {
  return options_.budget > 0 ? options_.budget : run.SystemTokens() + kUsualAllowance;
}

absl::StatusOr<Chunks> SessionRunner::Encode(const Prompt& prompt) {
  return notes_->Get(prompt, "default", options_.codec, options_.interrupt);
}

absl::StatusOr<TurnResult> SessionRunner::Turn(const std::string& tenant, const std::string& id,
                                               const Transcript& transcript, TurnOptions options) {
  options.reuse.tenant = tenant;
  options.reuse.notes_read_at = memory_->version();
  ASSIGN_OR_RETURN(const Chunks chunks, Encode(transcript.prompt));
  ASSIGN_OR_RETURN(const auto hold,
                   table_->Open({tenant, "", id}, memory_->version(), options_.interrupt));
  return RunTurn(*context_, *hold, transcript, options,
                 {.interrupt = options_.interrupt, .fetch = FetchFrom(chunks)});
}

absl::StatusOr<SessionRunner::Followed> SessionRunner::Follow(const TurnResult& turn,
                                                              std::span<const TokenId> reply,
                                                              bool watches) {
  std::vector<float> logits = turn.prefill.logits;
  const auto fed = reply.first(reply.size() - 1);
  if (fed.empty()) return Followed{std::move(logits)};
  const Rows& prompt = turn.prefill.rows;
  Rows rows = prompt.Share(prompt.slots());
  RETURN_IF_ERROR(
      runtime_->scheduler->Grow(memory_->evictor(), "", fed.size(), options_.interrupt, rows));
  Sequence sequence{.slots = rows.slots(),
                    .logit_rows = static_cast<int>(fed.size()),
                    .paged = &turn.paged,
                    .scans = true};
  if (watches) sequence.watch = {Watch::Kind::kAttention, INT32_MAX};
  for (int i = 0; i < fed.size(); ++i) {
    sequence.computed.push_back({prompt.size() + i, turn.positions.back() + 1 + i, fed[i]});
  }
  RETURN_IF_ERROR(
      runtime_->scheduler
          ->Run(
              {.pool = &memory_->pool(), .sequences = {&sequence}, .interrupt = options_.interrupt})
          .status());
  logits.insert(logits.end(), sequence.logits.begin(), sequence.logits.end());
  return Followed{std::move(logits), sequence.paged_reads, std::move(sequence.watched)};
}

}  // namespace memshift
