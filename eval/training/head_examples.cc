#include "eval/training/examples.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "base/progress_line.h"
#include "core/session/intent.h"

namespace memshift {
namespace {

constexpr int kCallsAhead = 5;

// For each token of the turn's transcript.
std::vector<float> LabelTokens(const Tokenizer& tokenizer, const RecordedRun& run,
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

absl::StatusOr<Ranking> WriteExample(const Pruning& pruning, std::span<const float> token_labels,
                                     std::ostream& file) {
  ASSIGN_OR_RETURN(const HeadInputs inputs, GatherHeadInputs(pruning));
  Ranking by_rule = RankEach(pruning.candidates, inputs.rule);
  ASSIGN_OR_RETURN(const Ranking ranking,
                   pruning.context.head != nullptr ? RankByHead(pruning) : by_rule);
  std::vector<float> labels;
  std::vector<float> scores;
  for (const RankedSpan& span : ranking) {
    labels.push_back(token_labels[span.first]);
    scores.push_back(span.score);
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

absl::Status WriteHeadExamples(const SessionRunOptions& options, const std::string& path) {
  ASSIGN_OR_RETURN(const auto runner, SessionRunner::Create(options, 1));
  std::ofstream file(path, std::ios::binary);
  ASSIGN_OR_RETURN(const Retention* intent, FindRetention("intentkv"));
  Retention rule = *intent;
  std::vector<float> labels;
  rule.rank = [&](const Pruning& pruning) { return WriteExample(pruning, labels, file); };
  ProgressLine progress("runs", 0, runner->runs().size());
  int done = 0;
  for (const RecordedRun& run : runner->runs()) {
    for (const RecordedTurn& turn : run.turns) {
      if (!file) break;
      labels = LabelTokens(*runner->runtime().tokenizer, run, turn);
      const TurnOptions turn_options{.budget = runner->BudgetOf(run), .retention = &rule};
      RETURN_IF_ERROR(runner->Turn("examples", "run", turn.transcript, turn_options).status());
    }
    runner->EndSessions();
    progress.Update(++done);
  }
  return file.flush() ? absl::OkStatus() : InvalidArgument("cannot write {}", path);
}

}  // namespace memshift
