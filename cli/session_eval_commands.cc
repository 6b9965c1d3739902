#include "cli/commands.h"
#include "cli/demo_notes.h"
#include "cli/server_flags.h"
#include "cli/show_report.h"
#include "eval/sessions/evaluate.h"
#include "eval/training/examples.h"
#include "services/common/process.h"

namespace memshift {
namespace {

struct SessionRunFlags {
  // Adds the flags that all these commands have.
  void Add(Command command, std::function<absl::Status()> run) {
    RunSample& sample = options.runner.sample;
    AddModelFlags(command, options.runner.runtime);
    command.Add("--data", sample.data, "tau-bench's runs, or OpenAI transcripts").Required();
    command.Add("--tasks", sample.tasks, "The task ids of the runs to use; else all");
    command.Add("--limit", sample.limit, "Take a seeded sample of the runs").Range(1, INT32_MAX);
    command.Add("--min-history", sample.min_history, "The fewest tokens past a run's system span")
        .Range(0, INT32_MAX);
    command.Add("--codec", codec, "How notes are stored").OneOf(CodecNames());
    options.runner.interrupt = CheckStopSignal;
    command.OnRun([this, run = std::move(run)] {
      ASSIGN_OR_RETURN(options.runner.codec, FindCodec(codec));
      return run();
    });
  }

  void AddPruning(Command command) {
    command
        .Add("--kv-budget", options.runner.budget,
             "Live rows, with the system span; 0 is that span and 512")
        .Range(0, INT32_MAX);
    command.Add("--retention-head", options.runner.head, "The trained head of a learned rule");
  }

  SessionsOptions options;
  std::string codec = CodecName(kDefaultCodec);
  std::string retention = "intentkv-learned";
  std::string examples;
  bool json = false;
};

void AddSessions(Command command) {
  auto& flags = command.State<SessionRunFlags>();
  flags.AddPruning(command);
  command.Add("--methods", flags.options.methods, "Retention rules, such as default,h2o; else all");
  command.Add("--out", flags.options.out, "The folder of the report");
  command.Add("--json", flags.json, "Print the results as JSON");
  flags.Add(command, [&flags] {
    return ShowReport(EvaluateSessions(flags.options), flags.json,
                      [](const Report& report) { return SessionsPage(report).Text(report); });
  });
}

void AddHistory(Command command) {
  auto& flags = command.State<SessionRunFlags>();
  flags.options.runner.sample.min_history = 3000;
  flags.options.runner.budget = 1;  // Nothing is dropped, so any run will do.
  command.Add("--json", flags.json, "Print the results as JSON");
  flags.Add(command, [&flags] {
    std::vector<const char*> questions;
    for (const DemoQuestion& question : DemoQuestions()) questions.push_back(question.text);
    return ShowReport(EvaluateHistory(flags.options.runner, DemoNotes(), questions), flags.json,
                      FormatHistory);
  });
}

void AddHeadExamples(Command command) {
  auto& flags = command.State<SessionRunFlags>();
  flags.AddPruning(command);
  command.Add("FILE", flags.examples, "Where to write them").Required();
  command.Add("--retention", flags.retention, "The rule that the head is for")
      .OneOf({"intentkv-learned", "recall-learned"});
  flags.Add(command, [&flags] {
    return WriteHeadExamples(flags.options.runner, flags.retention, flags.examples);
  });
}

}  // namespace

void AddSessionEvals(Command eval) {
  AddSessions(eval.Subcommand("sessions", "Compare the retention rules on recorded agent runs"));
  AddHistory(eval.Subcommand("history", "Change the notes in front of a long history"));
  AddHeadExamples(eval.Subcommand("head-examples", "Write what a retention head is trained on"));
}

}  // namespace memshift
