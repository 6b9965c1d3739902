#include "eval/sessions/evaluate.h"

#include <algorithm>
#include <random>

#include "absl/time/clock.h"
#include "base/progress_line.h"

namespace memshift {
namespace {

constexpr int kNotesInPrompt = 10;

// The default method on the notes, as if there were no history behind them.
absl::Status RepairNotesAlone(Repair& repair) {
  std::vector<ReusedChunk> notes(repair.chunks.begin(),
                                 std::ranges::find_if(repair.chunks, &ReusedChunk::is_history));
  if (notes.empty()) return absl::OkStatus();
  Repair own{repair.ratio, repair.layers, repair.prompt, notes};
  RETURN_IF_ERROR(DefaultMethod().plan(own));
  repair.probes = std::move(own.probes);
  repair.regressions = std::move(own.regressions);
  return absl::OkStatus();
}

class HistoryTrial {
 public:
  HistoryTrial(SessionRunner& runner, const SessionRunOptions& options,
               std::span<const char* const> notes)
      : runner_(runner), options_(options), notes_(notes.begin(), notes.end()) {}

  static constexpr const char* kNames[] = {"full", "default", "unrepaired", "naive"};

  absl::StatusOr<std::vector<Outcome>> Run(const RecordedRun& run, const std::string& question) {
    const RecordedTurn& last = *std::ranges::find_if(run.turns, [&](const RecordedTurn& turn) {
      return turn.transcript.size() - run.SystemTokens() >= options_.sample.min_history;
    });
    std::vector chat(run.request.messages.begin(), run.request.messages.begin() + last.message);
    ASSIGN_OR_RETURN(const Transcript before, WithNewNotes(chat));
    chat.push_back(run.request.messages[last.message]);
    chat.push_back({"user", {{question}}});
    ASSIGN_OR_RETURN(const Transcript after, WithNewNotes(chat));
    RETURN_IF_ERROR(runner_.Encode(after.prompt).status());

    const Method notes_alone{"unrepaired", RepairNotesAlone, DefaultMethod().ratio};
    ASSIGN_OR_RETURN(const Method* naive, FindMethod("naive"));
    const PrefillOptions sides[] = {
        {.mode = Mode::kExact}, {}, {.method = &notes_alone}, {.method = naive}};
    std::vector<Outcome> outcomes(std::size(sides));
    std::vector<TurnResult> turns(std::size(sides));
    // The reference goes last, or the others would find its prompt in the cache.
    for (int side = std::size(sides) - 1; side >= 0; --side) {
      RETURN_IF_ERROR(
          runner_.Turn("history", kNames[side], before, {{.mode = Mode::kExact}}).status());
      const absl::Time start = absl::Now();
      ASSIGN_OR_RETURN(turns[side], runner_.Turn("history", kNames[side], after, {sides[side]}));
      outcomes[side].ttft_ms = absl::ToDoubleMilliseconds(absl::Now() - start);
    }
    RETURN_IF_ERROR(Score(turns, outcomes));
    runner_.EndSessions();
    return outcomes;
  }

 private:
  absl::StatusOr<Transcript> WithNewNotes(std::vector<ChatMessage> chat) {
    if (chat.front().role != "system") chat.insert(chat.begin(), {"system"});
    chat.front().parts.push_back({"\nNotes on the user:\n"});
    std::ranges::shuffle(notes_, random_);
    int index = kMaxRunMemories;
    for (const std::string& note : std::span(notes_).first(kNotesInPrompt)) {
      chat.front().parts.push_back({note + "\n", index++});
    }
    return RenderTranscript(runner_.runtime(), chat);
  }

  absl::Status Score(std::span<const TurnResult> turns, std::span<Outcome> outcomes) {
    const Runtime& runtime = runner_.runtime();
    KvMemory& memory = runner_.context().memory;
    const PrefillResult& exact = turns.front().prefill;
    const int room = runtime.model->config().context - exact.rows.size();
    Draft reference{.prompt_tokens = exact.rows.size(),
                    .most_tokens = std::min(kScoredTokens, room + 1),
                    .next = exact.logits};
    reference.rows = exact.rows.Share(exact.rows.slots());
    RETURN_IF_ERROR(runtime.scheduler->Grow(memory.evictor(), "", kScoredTokens, options_.interrupt,
                                            reference.rows));
    RETURN_IF_ERROR(
        Answerer(*runtime.scheduler, memory.pool(), options_.interrupt).Finish({&reference, 1}));
    for (size_t side = 1; side < turns.size(); ++side) {
      ASSIGN_OR_RETURN(const auto followed, runner_.Follow(turns[side], reference.tokens));
      ScoreAlong(reference, followed.logits, outcomes[side]);
    }
    return absl::OkStatus();
  }

  static constexpr int kMaxRunMemories = 1 << 20;  // Added notes are numbered past a run's own.

  SessionRunner& runner_;
  const SessionRunOptions& options_;
  std::vector<std::string> notes_;
  std::mt19937 random_{1};
};

}  // namespace

absl::StatusOr<Report> EvaluateHistory(const SessionRunOptions& options,
                                       std::span<const char* const> notes,
                                       std::span<const char* const> questions) {
  const auto& names = HistoryTrial::kNames;
  ASSIGN_OR_RETURN(const auto runner, SessionRunner::Create(options, std::size(names) + 2));
  HistoryTrial trial(*runner, options, notes);
  Trial::Results results;
  ProgressLine progress("runs", 0, runner->runs().size());
  for (const RecordedRun& run : runner->runs()) {
    auto outcomes = trial.Run(run, questions[results.size() % questions.size()]);
    if (absl::IsOutOfRange(outcomes.status())) continue;  // The notes take it past the context.
    ASSIGN_OR_RETURN(results.emplace_back(), std::move(outcomes));
    progress.Update(results.size());
  }
  if (results.empty())
    return InvalidArgument("no run leaves room for notes in the model's context");
  Report report = DescribeMachine(runner->runtime());
  for (size_t side = 0; side < std::size(names); ++side) {
    Report& entry = report["methods"][names[side]] = Summarize(results, side);
    if (side < 2) continue;
    Put("default_kl_ratio",
        PairedRatio(Column(results, 1, &Outcome::kl), Column(results, side, &Outcome::kl)), entry);
  }
  return report;
}

std::string FormatHistory(const Report& report) {
  std::vector<std::vector<std::string>> rows{
      {"Method", "Runs", "KL", "Default's KL / this", "TTFT ms", "Speed-up"}};
  for (const auto& [name, entry] : report["methods"].items()) {
    rows.push_back({name, Cell(entry, "cases", 0), Cell(entry, "kl", 4),
                    Cell(entry, "default_kl_ratio", 2), Cell(entry, "ttft_ms", 0),
                    Cell(entry, "speedup", 1)});
  }
  return FormatTable(rows);
}

}  // namespace memshift
