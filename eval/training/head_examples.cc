#include "eval/training/examples.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "base/progress_line.h"
#include "core/session/intent.h"
#include "core/session/recall.h"

namespace memshift {
namespace {

constexpr int kCallsAhead = 5;

// For each token of the turn's transcript.
std::vector<float> LabelValues(const Tokenizer& tokenizer, const RecordedRun& run,
                               const RecordedTurn& turn) {
  std::vector<float> labels(turn.transcript.size());
  int calls = 0;
  for (const ChatMessage& message : std::span(run.request.messages).subspan(turn.message)) {
    for (const ToolCall& call : message.tool_calls) {
      if (++calls > kCallsAhead) return labels;
      for (const std::string& value : ArgumentValues(call)) {
        for (const auto [first, end] : FindValue(tokenizer, turn.transcript.prompt.tokens, value)) {
          std::fill(labels.begin() + first, labels.begin() + end, 1.0F);
        }
      }
    }
  }
  return labels;
}

// The same: 1 for the tokens that the unpruned reply attends to most, as many as there is room for.
absl::StatusOr<std::vector<float>> LabelAttended(SessionRunner& runner, const RecordedRun& run,
                                                 const RecordedTurn& turn) {
  ASSIGN_OR_RETURN(const TurnResult whole, runner.Turn("unpruned", "run", turn.transcript, {}));
  ASSIGN_OR_RETURN(const auto followed, runner.Follow(whole, turn.reply, /*watches=*/true));
  std::vector<bool> kept = turn.transcript.Fixed();
  if (!followed.attention.empty())
    KeepBest(
        RankEach(whole.live, followed.attention), [](int) { return true; }, runner.BudgetOf(run),
        kept);
  return std::vector<float>(kept.begin(), kept.end());
}

absl::StatusOr<Ranking> WriteExample(const Pruning& pruning, std::span<const float> token_labels,
                                     std::ostream& file) {
  ASSIGN_OR_RETURN(const HeadInputs inputs, GatherHeadInputs(pruning));
  Ranking by_rule = RankEach(pruning.candidates, inputs.rule);
  ASSIGN_OR_RETURN(const Ranking ranking,
                   pruning.context.head != nullptr ? RankByHead(pruning) : by_rule);
  std::vector<float> labels;
  std::vector<float> scores;
  for (const auto& [token, score] : ranking) {
    labels.push_back(token_labels[token]);
    scores.push_back(score);
  }
  file << nlohmann::json{{"format", 1},
                         {"model_fingerprint",
                          absl::BytesToHexString(pruning.context.model().fingerprint())},
                         {"head_dim", inputs.intent.size()},
                         {"candidates", labels.size()},
                         {"latest", inputs.latest_keys.size() / inputs.intent.size()}}
       << '\n';
  for (const std::span<const float> values : std::initializer_list<std::span<const float>>{
           inputs.keys, inputs.intent, inputs.rule, inputs.latest_keys, labels, scores}) {
    file.write(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  }
  return by_rule;
}

}  // namespace

absl::Status WriteHeadExamples(const SessionRunOptions& options, const std::string& retention,
                               const std::string& path) {
  ASSIGN_OR_RETURN(const Retention* named, FindRetention(retention));
  Retention rule = *named;
  rule.needs_head = false;
  ASSIGN_OR_RETURN(const auto runner, SessionRunner::Create(options, 2));
  std::ofstream file(path, std::ios::binary);
  std::vector<float> labels;
  rule.rank = [&](const Pruning& pruning) -> absl::StatusOr<Ranking> {
    ASSIGN_OR_RETURN(Ranking ranking,
                     pruning.candidates.empty() ? Ranking() : WriteExample(pruning, labels, file));
    return rule.has_second_tier ? WithLatestFirst(pruning, std::move(ranking)) : ranking;
  };
  ProgressLine progress("runs", 0, runner->runs().size());
  int done = 0;
  for (const RecordedRun& run : runner->runs()) {
    for (const RecordedTurn& turn : run.turns) {
      if (!file) break;
      ASSIGN_OR_RETURN(labels, rule.has_second_tier
                                   ? LabelAttended(*runner, run, turn)
                                   : LabelValues(*runner->runtime().tokenizer, run, turn));
      const TurnOptions turn_options{.budget = runner->BudgetOf(run), .retention = &rule};
      RETURN_IF_ERROR(runner->Turn("examples", "run", turn.transcript, turn_options).status());
    }
    runner->EndSessions();
    progress.Update(++done);
  }
  return file.flush() ? absl::OkStatus() : InvalidArgument("cannot write {}", path);
}

}  // namespace memshift
