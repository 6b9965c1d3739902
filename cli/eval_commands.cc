#include "cli/commands.h"
#include "cli/server_flags.h"
#include "cli/show_report.h"
#include "cli/terminal.h"
#include "eval/doctor/suitability.h"
#include "eval/locomo/evaluate.h"
#include "eval/replay/replay.h"
#include "eval/training/examples.h"
#include "eval/values/evaluate.h"
#include "proto/limits.h"
#include "services/common/process.h"

namespace memshift {
namespace {

// The flags that every trial has, and those of one kind.
template <typename Options>
struct TrialFlags {
  void Add(Command command, Variant& variant, bool model_is_optional = false) {
    AddModelFlags(command, options.runtime, model_is_optional);
    command.Add("--codec", codec, "How notes' KV is stored").OneOf(CodecNames());
    command.Add("--context", variant.context,
                "What notes are encoded behind: default, none, or a file of invented notes");
    TrialSizes& sizes = options.trial.sizes;
    command.AddBytes("--kv-pool", sizes.kv_pool, "The KV of each side; 0 is as for a server");
    command.AddBytes("--chunk-cache", sizes.chunk_cache,
                     "How much of the notes' KV is kept; 0 is four times a server's");
    command.Add("--json", json, "Print the results as JSON");
    options.trial.interrupt = CheckStopSignal;
  }

  absl::Status Resolve(Variant& variant) const {
    ASSIGN_OR_RETURN(variant.codec, FindCodec(codec));
    ASSIGN_OR_RETURN(variant.method, FindMethod(method.value_or("default")));
    return absl::OkStatus();
  }

  absl::Status Show(const absl::StatusOr<Report>& report,
                    std::string (*format)(const Report&)) const {
    return ShowReport(report, json, format);
  }

  Options options;
  std::string codec = CodecName(kDefaultCodec);
  std::optional<std::string> method;
  bool no_generate = false;
  bool json = false;
};

void AddRatioFlag(Command command, Variant& variant) {
  command.Add("--recompute", variant.ratio, "The share of the notes to compute").Range(0, 1);
}

void AddLocomo(Command command) {
  auto& flags = command.State<TrialFlags<LocomoOptions>>();
  LocomoSample& sample = flags.options.sample;
  command.Add("--data", sample.data, "LoCoMo's published JSON file").Required();
  command.Add("--conversations", sample.conversations, "The ids of those to use; else all");
  command.Add("--limit", sample.limit, "Take a seeded sample of the questions").Range(1, INT32_MAX);
  command.Add("--shape", sample.shape, "What the memories are").OneOf({"notes", "graph"});
  command.Add("--top-k", sample.top_k, "The memories in a prompt").Range(1, kMaxPromptMemories);
  command.Add("--methods", flags.options.methods,
              "Such as default,cacheblend@none,default@int4,fit@0.2; else all");
  command.Add("--no-generate", flags.no_generate, "Skip the answers and their F1");
  command.Add("--timed", flags.options.trial.timed,
              "Answer one at a time, and time the last token");
  command.Add("--out", flags.options.out, "The folder of the report, and of a stopped run");
  AddRatioFlag(command, flags.options.base);
  flags.Add(command, flags.options.base);
  command.OnRun([&flags] {
    RETURN_IF_ERROR(flags.Resolve(flags.options.base));
    flags.options.trial.generate = !flags.no_generate;
    return flags.Show(EvaluateLocomo(flags.options),
                      [](const Report& report) { return LocomoPage(report).Text(report); });
  });
}

void AddValues(Command command) {
  struct Flags {
    values::Options options{.interrupt = CheckStopSignal};
    bool no_noise_floor = false;
    bool json = false;
  };
  auto& flags = command.State<Flags>();
  values::Options& options = flags.options;
  command.Add("--questions", options.questions, "How many to ask").Range(1, 100000);
  command.Add("--split", options.split, "Which kinds and facts").OneOf({"held-out", "tuning"});
  command.Add("--seed", options.seed, "Another gives other questions").Range(1, INT32_MAX);
  command.Add("--timed", options.timed, "How many of the first are asked one at a time, and timed")
      .Range(0, INT32_MAX);
  command.Add("--parallel", options.parallel, "How many of the others are asked at once")
      .Range(1, 64);
  command.Add("--method", options.method, "The requests' reuse method, which is unguarded");
  command.Add("--recompute", options.recompute, "The requests' ratio, likewise").Range(0, 1);
  command.Add("--pasted", options.pasted, "Leave the notes unmarked, so that they are learned");
  command.Add("--no-noise-floor", flags.no_noise_floor, "Skip exact with the notes reordered");
  command.Add("--out", options.out, "The folder of exact's answers, and of a stopped run");
  command.Add("--json", flags.json, "Print the results as JSON");
  AddRoleFlags(command, options.node);
  AddEngineFlags(command, options.node.worker.engine);
  command.OnRun([&flags] {
    flags.options.noise_floor = !flags.no_noise_floor;
    return ShowReport(values::Evaluate(flags.options), flags.json, values::Format);
  });
}

void AddReplay(Command command) {
  auto& flags = command.State<TrialFlags<ReplayOptions>>();
  ReplayOptions& options = flags.options;
  command.Add("FILE", options.file, "OpenAI chat requests, as JSON Lines or a JSON list")
      .Required();
  command.Add("--server", options.server, "The store of the notes that are named by id alone");
  command.Add("--limit", options.limit, "Take only the first requests").Range(1, INT32_MAX);
  command.Add("--max-tokens", options.max_tokens, "The most of an answer to compare")
      .Range(1, 4096);
  command.Add("--cold", options.trial.cold, "Compute each note in place at its first use");
  command.Add("--method", flags.method, "The reuse method");
  AddRatioFlag(command, options.variant);
  flags.Add(command, options.variant);
  command.OnRun([&flags] {
    RETURN_IF_ERROR(flags.Resolve(flags.options.variant));
    return flags.Show(Replay(flags.options), FormatReplay);
  });
}

void AddAdapterExamples(Command command) {
  auto& options = command.State<AdapterExampleOptions>();
  AddModelFlags(command, options.runtime);
  command.Add("--context", options.context, "As the corrector's --encoding-context");
  command.Add("--log", options.log, "OpenAI chat requests with memories, as for `eval replay`");
  command.Add("--server", options.server, "The store of the notes that are named by id alone");
  command.Add("--locomo", options.locomo.data, "LoCoMo's published JSON file, in place of a log");
  command.Add("--conversations", options.locomo.conversations, "The ids of those to use; else all");
  command.Add("--limit", options.locomo.limit, "Take only so many prompts").Range(1, INT32_MAX);
  command.OnRun([&options] {
    ASSIGN_OR_RETURN(const std::string text, MakeAdapterExamples(options));
    Print(text + "\n");
    return absl::OkStatus();
  });
}

void AddNeedExamples(Command command) {
  auto& model = command.State<RuntimeOptions>();
  auto& sample = command.State<LocomoSample>();
  auto& path = command.State<std::string>();
  AddModelFlags(command, model);
  command.Add("--data", sample.data, "LoCoMo's published JSON file").Required();
  command.Add("--conversations", sample.conversations, "The ids of those to use; else all");
  command.Add("--limit", sample.limit, "Take only so many questions").Range(1, INT32_MAX);
  command.Add("FILE", path, "Where to write them").Required();
  command.OnRun([&] { return WriteNeedExamples(model, sample, path); });
}

void AddDoctor(Command command) {
  auto& flags = command.State<TrialFlags<SuitabilityOptions>>();
  SuitabilityOptions& options = flags.options;
  command.Add("--max-kl", options.max_kl, "The KL from full prefill that you accept").Range(0, 100);
  command.Add("--seconds", options.seconds, "How long to measure").Range(0, 86400);
  command.Add("--method", flags.method, "The reuse method");
  flags.Add(command, options.base, /*model_is_optional=*/true);
  auto& data = command.State<std::string>();
  command.Add("--data", data, "Without --model: verify this data folder, which no store has open");
  auto& accepts_loss = command.State<bool>();
  command.Add("--accept-loss", accepts_loss,
              "With --data: give up the writes that a damaged log has lost");
  command.OnRun([&flags, &data, &accepts_loss] {
    if (flags.options.runtime.model.empty()) {
      return data.empty() ? InvalidArgument("--model or --data is required")
                          : ShowFolderCheck(data, accepts_loss, flags.json);
    }
    RETURN_IF_ERROR(flags.Resolve(flags.options.base));
    return flags.Show(CheckSuitability(flags.options), FormatSuitability);
  });
}

}  // namespace

void AddEvalCommands(Command program) {
  Command eval = program.Subcommand("eval", "Measure what reuse costs in answer quality");
  AddValues(eval.Subcommand("values", "Count the right values in answers to made-up notes"));
  AddLocomo(eval.Subcommand("locomo", "Compare the reuse methods on the LoCoMo benchmark"));
  AddReplay(eval.Subcommand("replay", "Compare repair with exact prefix caching on your own log"));
  AddSessionEvals(eval);
  AddNeedExamples(eval.Subcommand("need-examples", "Write what the probes' weights are fitted on"));
  AddAdapterExamples(
      eval.Subcommand("adapter-examples", "Print what an encoding adapter is trained on"));
  AddDoctor(
      program.Subcommand("doctor", "Tell whether repair suits a model, or verify a data folder"));
}

}  // namespace memshift
