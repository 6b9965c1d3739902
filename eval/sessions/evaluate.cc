#include "eval/sessions/evaluate.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/ascii.h"
#include "base/progress_line.h"
#include "core/model/sampler.h"

namespace memshift {
namespace {

// What an engine that reads no pages would get within the budget: the default rule's first tier,
// chosen again just before a call's first value.
constexpr std::string_view kChosenSet = "chosen-set";

// Of one run and rule. All but the last two are over its scored turns.
struct RunTally {
  double kl = 0;
  double tokens = 0;
  double values = 0;
  double reproduced = 0;
  double peak_rows = 0;
  double kv_reads = 0;
  double reused = 0;  // of the tokens that the turns before had
  double reusable = 0;
};

struct Contender {
  std::string name;
  const Retention* rule;  // null for the unpruned run
  std::vector<RunTally> runs;

  // For each run that has any of `bottom`.
  std::vector<double> Each(double RunTally::* top, double RunTally::* bottom = nullptr) const {
    std::vector<double> values;
    for (const RunTally& run : runs) {
      const double divisor = bottom == nullptr ? 1 : run.*bottom;
      if (divisor > 0) values.push_back(run.*top / divisor);
    }
    return values;
  }
  std::vector<double> Kl() const { return Each(&RunTally::kl, &RunTally::tokens); }
  std::vector<double> Recall() const { return Each(&RunTally::reproduced, &RunTally::values); }
};

absl::StatusOr<std::vector<Contender>> ChooseContenders(const SessionsOptions& options) {
  std::vector<std::string> names = options.methods;
  for (const Retention& rule : Retentions()) {
    if (!options.methods.empty() || (rule.needs_head && options.runner.head.empty())) continue;
    names.emplace_back(names.empty() ? "default" : rule.name);
  }
  std::vector<Contender> contenders{{"full"}};
  for (const std::string& given : names) {
    const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(given));
    if (std::ranges::count(contenders, name, &Contender::name) > 0) continue;
    ASSIGN_OR_RETURN(const Retention* rule, FindRetention(name == kChosenSet ? "default" : name));
    if (rule->needs_head && options.runner.head.empty()) {
      return InvalidArgument("{} needs --retention-head", name);
    }
    contenders.push_back({name, rule});
  }
  return contenders;
}

void ScoreTurn(const RecordedTurn& turn, const TurnResult& result, std::span<const float> reference,
               std::span<const float> logits, RunTally& tally) {
  const size_t count = turn.reply.size();
  const size_t width = logits.size() / count;
  const auto row = [&](std::span<const float> all, size_t i) {
    return all.subspan(i * width, width);
  };
  for (size_t i = 0; i < count && logits.data() != reference.data(); ++i) {
    tally.kl += KlDivergence(row(reference, i), row(logits, i));
  }
  tally.tokens += count;
  for (const auto [first, end] : turn.values) {
    int at = first;
    while (at < end && Likeliest(row(logits, at)) == turn.reply[at]) ++at;
    tally.reproduced += at == end ? 1 : 0;
    ++tally.values;
  }
  const double live = result.live.size();
  tally.peak_rows = std::max(tally.peak_rows, live);
  tally.kv_reads += result.report.kv_reads + (count - 1) * (live + count / 2.0);
}

absl::StatusOr<SessionRunner::Followed> FollowChosenSet(SessionRunner& runner,
                                                        const RecordedTurn& turn,
                                                        const TurnOptions& options,
                                                        TurnResult& result) {
  const std::span reply(turn.reply);
  const int opening = turn.values.empty() ? 0 : std::ranges::min(turn.values, {}, [](auto value) {
                                                  return value.first;
                                                }).first;
  result.paged = {};
  if (opening == 0) return runner.Follow(result, reply);
  ASSIGN_OR_RETURN(auto followed, runner.Follow(result, reply.first(opening)));
  Transcript opened = turn.transcript;
  opened.latest = opened.size();
  opened.prompt.tokens.insert(opened.prompt.tokens.end(), reply.begin(), reply.begin() + opening);
  opened.messages.push_back({opened.latest, opened.size(), turn.message, Role::kAssistant});
  ASSIGN_OR_RETURN(TurnResult again, runner.Turn(std::string(kChosenSet), "run", opened, options));
  again.paged = {};
  ASSIGN_OR_RETURN(const auto rest, runner.Follow(again, reply.subspan(opening)));
  followed.logits.insert(followed.logits.end(), rest.logits.begin(), rest.logits.end());
  return followed;
}

absl::Status ReplayRun(SessionRunner& runner, const RecordedRun& run,
                       std::span<Contender> contenders) {
  const int budget = runner.BudgetOf(run);
  for (Contender& contender : contenders) contender.runs.emplace_back();
  int before = 0;  // tokens of the last turn's prompt
  for (const RecordedTurn& turn : run.turns) {
    std::vector<float> reference;
    for (Contender& contender : contenders) {
      TurnOptions options;
      if (contender.rule != nullptr) options = {.budget = budget, .retention = contender.rule};
      ASSIGN_OR_RETURN(TurnResult result,
                       runner.Turn(contender.name, "run", turn.transcript, options));
      RunTally& tally = contender.runs.back();
      const PrefillReport& report = result.prefill.report;
      tally.reused += std::min(before, report.exact_tokens + report.session_tokens);
      tally.reusable += before;
      if (turn.transcript.size() <= budget) continue;
      ASSIGN_OR_RETURN(SessionRunner::Followed followed,
                       contender.name == kChosenSet ? FollowChosenSet(runner, turn, options, result)
                                                    : runner.Follow(result, turn.reply));
      std::vector<float>& logits = followed.logits;
      tally.kv_reads += followed.paged_reads;
      if (contender.rule == nullptr) reference.swap(logits);
      ScoreTurn(turn, result, reference, contender.rule == nullptr ? reference : logits, tally);
    }
    before = turn.transcript.size();
  }
  runner.EndSessions();
  return absl::OkStatus();
}

Report Describe(const SessionRunner& runner, const std::vector<Contender>& contenders) {
  std::vector<double> tokens;
  std::vector<double> budgets;
  for (const RecordedRun& run : runner.runs()) {
    tokens.push_back(run.turns.back().transcript.size());
    budgets.push_back(runner.BudgetOf(run));
  }
  const Contender& full = contenders.front();
  Report report = DescribeMachine(runner.runtime());
  report["run_tokens"] = Mean(tokens).value;
  report["kv_budget"] = Mean(budgets).value;
  report["values"] = Mean(full.Each(&RunTally::values)).value * full.runs.size();
  const auto usual = std::ranges::find(contenders, "default", &Contender::name);
  for (const Contender& contender : contenders) {
    Report& entry = report["methods"][contender.name] = {{"cases", contender.runs.size()}};
    Put("kl", Mean(contender.Kl()), entry);
    Put("argument_recall", Mean(contender.Recall()), entry);
    Put("recall_of_full", PairedRatio(contender.Recall(), full.Recall()), entry);
    const auto copied = contender.Each(&RunTally::reproduced);
    entry["copied"] = std::accumulate(copied.begin(), copied.end(), 0.0);
    Put("copied_of_full", PairedRatio(copied, full.Each(&RunTally::reproduced)), entry);
    Put("peak_rows", Mean(contender.Each(&RunTally::peak_rows)), entry);
    const auto reads = contender.Each(&RunTally::kv_reads);
    Put("kv_reads", Mean(reads), entry);
    Put("reads_of_full", PairedRatio(reads, full.Each(&RunTally::kv_reads)), entry);
    Put("tokens_reused", Mean(contender.Each(&RunTally::reused, &RunTally::reusable)), entry);
    if (usual == contenders.end() || contender.rule == nullptr || &contender == &*usual) continue;
    Put("default_kl_ratio", PairedRatio(usual->Kl(), contender.Kl()), entry);
  }
  return report;
}

}  // namespace

absl::StatusOr<Report> EvaluateSessions(const SessionsOptions& options) {
  ASSIGN_OR_RETURN(std::vector<Contender> contenders, ChooseContenders(options));
  ASSIGN_OR_RETURN(const auto runner, SessionRunner::Create(options.runner, contenders.size()));
  RETURN_IF_ERROR(MakeReportFolder(options.out));
  {
    ProgressLine progress("runs", 0, runner->runs().size());
    for (const RecordedRun& run : runner->runs()) {
      RETURN_IF_ERROR(ReplayRun(*runner, run, contenders));
      progress.Update(contenders.front().runs.size());
    }
  }
  Report report = Describe(*runner, contenders);
  const std::string stem = ReportStem(
      options.out, "sessions", report.dump(-1, ' ', false, Report::error_handler_t::replace));
  report["report"] = stem + ".html";
  RETURN_IF_ERROR(SessionsPage(report).Write(report, stem));
  return report;
}

}  // namespace memshift
