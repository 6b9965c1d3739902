#include "absl/time/clock.h"
#include "cli/commands.h"
#include "cli/demo_notes.h"
#include "cli/note_prompt.h"
#include "cli/server_flags.h"
#include "cli/terminal.h"
#include "client/cpp/corrector_client.h"
#include "eval/values/questions.h"
#include "fmt/ranges.h"
#include "services/common/process.h"
#include "services/node/scratch_node.h"

namespace memshift {
namespace {

using nlohmann::json;

constexpr char kUser[] = "ana";
constexpr int kNotesPerQuestion = 14;

struct DemoFlags {
  NodeOptions node{.runtime = {.model = kExampleModel}};
  bool json = false;
};

class Demo {
 public:
  Demo(const Node& node, bool quiet) : node_(node), quiet_(quiet) {}

  absl::StatusOr<json> Run() {
    Say("The store and the corrector are on {}, and the worker is on {}.\n", node_.grpc_address(),
        node_.http_address());
    RETURN_IF_ERROR(StoreNotes());
    // A process's first requests also pay for generating kernels and for touching new memory.
    RETURN_IF_ERROR(Compare({"What does Ana do?", "biologist"}, /*show=*/false).status());
    json questions = json::array();
    double full = 0;
    double repair = 0;
    json right{{"full", 0}, {"repair", 0}};
    for (const DemoQuestion& question : DemoQuestions()) {
      ASSIGN_OR_RETURN(const json row, Compare(question, /*show=*/true));
      full += row["full"]["ttft_ms"].get<double>();
      repair += row["repair"]["ttft_ms"].get<double>();
      for (const auto& [mode, count] : right.items()) {
        count = count.get<int>() + (row[mode]["right"] ? 1 : 0);
      }
      questions.push_back(row);
    }
    Say("\nWith reuse, {} of {} answers were right, against {} without, and the first token came "
        "{:.1f} times as fast.\n",
        right["repair"].get<int>(), questions.size(), right["full"].get<int>(), full / repair);
    return json{{"questions", questions}, {"right", right}, {"speedup", full / repair}};
  }

 private:
  absl::Status StoreNotes() {
    Say("Storing {} notes, and encoding the KV of each once ", DemoNotes().size());
    const absl::Time start = absl::Now();
    const CorrectorClient corrector(node_.grpc_address());
    for (size_t i = 0; i < DemoNotes().size(); ++i) {
      RETURN_IF_ERROR(CheckStopSignal());
      v1::Memory note;
      *note.mutable_owner() = UserOwner(kUser);
      note.set_id(std::to_string(i + 1));
      note.set_text(DemoNotes()[i]);
      RETURN_IF_ERROR(store_.Put(note, /*skip_encoding=*/true).status());
      v1::WarmRequest warm;
      warm.set_user(kUser);
      warm.add_memories()->mutable_memory()->set_id(note.id());
      RETURN_IF_ERROR(corrector.Warm(warm).status());
      Say(".");
    }
    Say(" {:.1f} s\n", absl::ToDoubleSeconds(absl::Now() - start));
    return absl::OkStatus();
  }

  absl::StatusOr<json> Compare(const DemoQuestion& asked, bool show) {
    const std::string question = asked.text;
    ASSIGN_OR_RETURN(const auto ids, FindNotes(store_, kUser, question, kNotesPerQuestion));
    if (show) Say("\n{}\n  notes {}\n", question, fmt::join(ids, " "));
    json row{{"question", question}, {"notes", ids}};
    for (const auto& [mode, label] :
         {std::pair{"full", "without reuse"}, {"repair", "with reuse"}}) {
      RETURN_IF_ERROR(CheckStopSignal());
      ASSIGN_OR_RETURN(
          const ChatResult result,
          worker_.Chat({{"user", kUser},
                        {"messages", {SystemMessage(), QuestionMessage(ids, question)}},
                        {"max_tokens", show ? 24 : 2},
                        {"temperature", 0},
                        {"memshift", {{"mode", mode}}}}));
      const double ttft = absl::ToDoubleMilliseconds(result.first_token_time);
      const bool right = values::HasValue(result.text, asked.value);
      row[mode] = {{"answer", result.text},
                   {"right", right},
                   {"ttft_ms", ttft},
                   {"memshift", result.report}};
      if (!show) continue;
      Say("  {:<13} {:5.0f} ms  {}  {}{}\n{:33}({})\n", label, ttft, right ? "right" : "wrong",
          OneLine(result.text), result.finish_reason == "length" ? "…" : "", "",
          DescribeReuse(result.report));
    }
    return row;
  }

  template <typename... Args>
  void Say(fmt::format_string<Args...> format, Args&&... args) const {
    if (!quiet_) PrintNow(fmt::format(format, std::forward<Args>(args)...));
  }

  const Node& node_;
  const bool quiet_;
  const MemoryClient store_{node_.grpc_address()};
  ChatClient worker_{node_.http_address()};
};

absl::Status RunDemo(const DemoFlags& flags) {
  ASSIGN_OR_RETURN(const ScratchNode scratch, ScratchNode::Start(flags.node));
  ASSIGN_OR_RETURN(const json result, Demo(*scratch.node, flags.json).Run());
  if (flags.json) Print(result.dump() + "\n");
  return absl::OkStatus();
}

}  // namespace

void AddDemoCommand(Command program) {
  Command command = program.Subcommand("demo", "Answer from sample notes, with and without reuse");
  auto& flags = command.State<DemoFlags>();
  AddModelFlags(command, flags.node.runtime);
  command.Add("--json", flags.json, "Print the results as JSON");
  command.OnRun([&flags] { return RunDemo(flags); });
}

}  // namespace memshift
