#include "eval/replay/replay.h"

#include <algorithm>
#include <bit>
#include <map>

#include "base/progress_line.h"
#include "eval/replay/request_log.h"

namespace memshift {
namespace {

constexpr size_t kSmallestSize = 512;

absl::StatusOr<Case> MakeCase(const Runtime& runtime, const Trial& trial,
                              const LoggedRequest& request, int max_tokens) {
  ASSIGN_OR_RETURN(const auto segments,
                   runtime.chat_template->Render(request.messages, {request.tools}));
  Case made = Case::Of(segments, *runtime.tokenizer);
  made.user = request.user;
  const int room = runtime.model->config().context - std::ssize(made.prompt.tokens);
  made.answer_tokens =
      std::min({max_tokens, request.max_tokens.value_or(max_tokens), std::max(room, 1)});
  RETURN_IF_ERROR(trial.Check(made));
  return made;
}

Report Describe(const Trial::Results& results) {
  Report report = Summarize(results, 1);
  report["exact_ttft_ms"] = Median(Column(results, 0, &Outcome::ttft_ms));
  int changed_answers = 0;
  int with_calls = 0;
  int changed_calls = 0;
  for (const auto& outcomes : results) {
    const auto exact = FindToolCalls(outcomes[0].answer);
    const auto repaired = FindToolCalls(outcomes[1].answer);
    changed_answers += outcomes[0].answer != outcomes[1].answer;
    with_calls += !exact.empty() || !repaired.empty();
    changed_calls += exact != repaired;
  }
  report["changed_answers"] = changed_answers;
  report["with_tool_calls"] = with_calls;
  report["changed_tool_calls"] = changed_calls;
  return report;
}

}  // namespace

absl::StatusOr<Report> Replay(const ReplayOptions& options) {
  ASSIGN_OR_RETURN(const auto requests,
                   ReadRequestFile(options.file, options.server, options.limit));
  ASSIGN_OR_RETURN(const auto runtime, Runtime::Load(options.runtime));
  ASSIGN_OR_RETURN(const auto trial, Trial::Create(*runtime, {options.variant}, options.trial));
  std::vector<Case> cases;
  std::vector<std::string> skipped;
  for (const LoggedRequest& request : requests) {
    auto made = MakeCase(*runtime, *trial, request, options.max_tokens);
    if (made.ok()) {
      cases.push_back(*std::move(made));
    } else {
      skipped.push_back(Message(Annotate(made.status(), request.place)));
    }
  }
  if (cases.empty())
    return InvalidArgument("{}: no request can be run; {}", options.file, skipped[0]);

  Trial::Results all;
  std::map<size_t, Trial::Results> by_size;
  ProgressLine progress("requests", 0, cases.size());
  while (all.size() < cases.size()) {
    ASSIGN_OR_RETURN(const auto results,
                     trial->RunSome(std::span(cases).subspan(all.size()),
                                    [&](double more) { progress.Update(all.size() + more); }));
    for (const auto& outcomes : results) {
      const size_t tokens = cases[all.size()].prompt.tokens.size();
      by_size[std::max(kSmallestSize, std::bit_ceil(tokens))].push_back(outcomes);
      all.push_back(outcomes);
    }
  }
  Report report = DescribeMachine(*runtime);
  report["all"] = Describe(all);
  for (const auto& [most, results] : by_size) {
    Report& entry = report["sizes"].emplace_back(Report{{"most_tokens", most}});
    entry.update(Describe(results));
  }
  report["without_memories"] =
      std::ranges::count_if(cases, [](const Case& made) { return made.prompt.memories.empty(); });
  report["skipped"] = skipped;
  return report;
}

std::string FormatReplay(const Report& report) {
  std::vector<std::vector<std::string>> rows{{"Prompt tokens", "Requests", "Exact ms", "Repair ms",
                                              "Speed-up", "KL", "Changed answers",
                                              "Changed calls"}};
  const auto add = [&](const std::string& label, const Report& entry) {
    rows.push_back(
        {label, Cell(entry, "cases", 0), Cell(entry, "exact_ttft_ms", 0), Cell(entry, "ttft_ms", 0),
         Cell(entry, "speedup", 1), Cell(entry, "kl", 3), Cell(entry, "changed_answers", 0),
         Cell(entry, "changed_tool_calls", 0) + " of " + Cell(entry, "with_tool_calls", 0)});
  };
  for (const Report& entry : report["sizes"]) add("Up to " + Cell(entry, "most_tokens", 0), entry);
  add("All", report["all"]);
  std::string text = fmt::format("{}: repair against exact prefix caching\n\n{}", MachineOf(report),
                                 FormatTable(rows));
  if (const int plain = report["without_memories"]; plain > 0) {
    text += fmt::format(
        "\nRequests with no part marked as a memory, and so nothing to repair: {}\n", plain);
  }
  for (const Report& reason : report["skipped"])
    text += "Skipped " + reason.get<std::string>() + "\n";
  return text;
}

}  // namespace memshift
