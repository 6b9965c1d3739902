#include "bench/quality/session_rig.h"

#include <algorithm>

namespace memshift {
namespace {

constexpr int kNoteRows = 4096;  // for encoding notes, and for them in a prompt

}  // namespace

absl::StatusOr<std::unique_ptr<SessionRig>> SessionRig::Create(const RigOptions& options,
                                                               int sessions) {
  ASSIGN_OR_RETURN(auto requests, ReadRuns(options.sample));
  std::unique_ptr<SessionRig> rig(new SessionRig(options));
  ASSIGN_OR_RETURN(rig->runtime_, Runtime::Load(options.runtime));
  const Runtime& runtime = *rig->runtime_;
  if (!options.head.empty()) {
    ASSIGN_OR_RETURN(rig->head_, RetentionHead::Load(options.head, *runtime.model));
  }
  RunSample sample = options.sample;
  if (options.budget == 0) sample.min_history = std::max(sample.min_history, kUsualAllowance + 1);
  ASSIGN_OR_RETURN(rig->runs_, CutIntoTurns(runtime, sample, std::move(requests), options.budget));

  int longest = 0;
  for (const RecordedRun& run : rig->runs_) {
    longest =
        std::max<int>(longest, run.turns.back().transcript.size() + run.turns.back().reply.size());
  }
  const int rows = (sessions + 1) * longest + kNoteRows;
  ASSIGN_OR_RETURN(
      rig->memory_,
      KvMemory::Create(*runtime.model,
                       {.pool_rows = rows,
                        .exact_rows = rows,
                        .chunk_bytes = static_cast<size_t>(runtime.DefaultKvBytes())}));
  rig->notes_.emplace(runtime, *rig->memory_);
  rig->pages_.emplace(*runtime.model, options.codec, SIZE_MAX, nullptr);
  rig->table_.emplace(*rig->memory_, SessionLimits{});
  rig->context_.emplace(SessionContext{
      *runtime.batcher, *rig->memory_, *rig->pages_,
      std::bind_front(&Tokenizer::TokenBytes, runtime.tokenizer.get()), rig->head_.get()});
  return rig;
}

int SessionRig::BudgetOf(const RecordedRun& run) const {
  return options_.budget > 0 ? options_.budget : run.SystemTokens() + kUsualAllowance;
}

absl::StatusOr<ChunkShelf::Chunks> SessionRig::Encode(const Prompt& prompt) {
  std::vector<std::span<const TokenId>> notes;
  notes.reserve(prompt.memories.size());
  for (const PromptMemory& note : prompt.memories) {
    notes.push_back(std::span(prompt.tokens).subspan(note.first, note.tokens));
  }
  return notes_->Get(notes, "default", options_.codec, options_.interrupt);
}

absl::StatusOr<TurnResult> SessionRig::Turn(const std::string& tenant, const std::string& id,
                                            const Transcript& transcript, TurnOptions options) {
  options.reuse.tenant = tenant;
  options.reuse.notes_read_at = memory_->version();
  ASSIGN_OR_RETURN(const ChunkShelf::Chunks chunks, Encode(transcript.prompt));
  const auto fetch = [&](const std::vector<int>& wanted) {
    ChunkShelf::Chunks found(wanted.size());
    std::ranges::transform(wanted, found.begin(), [&](int index) { return chunks[index]; });
    return found;
  };
  ASSIGN_OR_RETURN(const auto hold,
                   table_->Open({tenant, "", id}, memory_->version(), options_.interrupt));
  return RunTurn(*context_, *hold, transcript, options,
                 {.interrupt = options_.interrupt, .fetch = fetch});
}

absl::StatusOr<std::vector<float>> SessionRig::Follow(const TurnResult& turn,
                                                      std::span<const TokenId> reply) {
  std::vector<float> logits = turn.prefill.logits;
  const auto fed = reply.first(reply.size() - 1);
  if (fed.empty()) return logits;
  const Rows& prompt = turn.prefill.rows;
  ASSIGN_OR_RETURN(const Rows rows,
                   memory_->admission().Admit("", prompt.size() + fed.size(), options_.interrupt,
                                              [&] { return prompt.Share(prompt.slots()); }));
  Sequence sequence{.slots = rows.slots(), .logit_rows = static_cast<int>(fed.size())};
  for (int i = 0; i < fed.size(); ++i) {
    sequence.computed.push_back({prompt.size() + i, turn.positions.back() + 1 + i, fed[i]});
  }
  RETURN_IF_ERROR(
      runtime_->batcher
          ->Run(
              {.pool = &memory_->pool(), .sequences = {&sequence}, .interrupt = options_.interrupt})
          .status());
  logits.insert(logits.end(), sequence.logits.begin(), sequence.logits.end());
  return logits;
}

}  // namespace memshift
