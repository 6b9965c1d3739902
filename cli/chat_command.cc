#include <unistd.h>

#include <iostream>
#include <optional>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "cli/commands.h"
#include "cli/note_prompt.h"
#include "cli/server_flags.h"
#include "cli/terminal.h"
#include "proto/limits.h"
#include "services/common/address.h"

namespace memshift {
namespace {

using nlohmann::json;

struct ChatFlags {
  std::vector<std::string> question;
  std::string server = kDefaultGrpcAddress;
  Credentials credentials;
  std::string worker = kDefaultHttpAddress;
  std::string user;
  int notes = 10;
  std::string mode = "repair";
  std::optional<std::string> method;
  std::optional<double> recompute;
  int max_tokens = 256;
  double temperature = 0;
  bool json = false;
};

class Conversation {
 public:
  explicit Conversation(const ChatFlags& flags) : flags_(flags) {}

  absl::Status Ask(const std::string& question) {
    std::vector<std::string> ids;
    if (!flags_.user.empty() && flags_.notes > 0) {
      ASSIGN_OR_RETURN(ids, FindNotes(store_, flags_.user, question, flags_.notes));
    }
    // An earlier turn's notes are still in the prompt.
    std::erase_if(ids, [&](const std::string& id) { return std::ranges::count(shown_, id) > 0; });
    shown_.insert(shown_.end(), ids.begin(), ids.end());
    messages_.push_back(QuestionMessage(ids, question));
    ASSIGN_OR_RETURN(const ChatResult result, worker_.Chat(Request(), [&](const std::string& text) {
      if (!flags_.json) PrintNow(Harmless(text));
    }));
    messages_.push_back({{"role", "assistant"}, {"content", result.text}});
    Report(result, ids);
    return absl::OkStatus();
  }

 private:
  json Request() const {
    json reuse{{"mode", flags_.mode}};
    if (flags_.method) reuse["method"] = *flags_.method;
    if (flags_.recompute) reuse["recompute"] = *flags_.recompute;
    return {{"user", flags_.user},
            {"messages", messages_},
            {"max_tokens", flags_.max_tokens},
            {"temperature", flags_.temperature},
            {"memshift", reuse}};
  }

  void Report(const ChatResult& result, const std::vector<std::string>& ids) const {
    const double ttft = absl::ToDoubleMilliseconds(result.first_token_time);
    if (flags_.json) {
      const json line{{"answer", result.text}, {"finish_reason", result.finish_reason},
                      {"notes", ids},          {"ttft_ms", ttft},
                      {"usage", result.usage}, {"memshift", result.report}};
      return PrintNow(line.dump() + "\n");
    }
    PrintNow("\n");
    fmt::print(stderr, "[{} notes; first token in {:.0f} ms; prompt tokens: {}]\n", shown_.size(),
               ttft, DescribeReuse(result.report));
  }

  const ChatFlags& flags_;
  const MemoryClient store_{{flags_.server, flags_.credentials}};
  ChatClient worker_{{flags_.worker, flags_.credentials}};
  json messages_ = json::array({SystemMessage()});
  std::vector<std::string> shown_;
};

absl::Status Chat(const ChatFlags& flags) {
  RETURN_IF_ERROR(Annotate(ParseAddress(flags.worker).status(), "--worker"));
  RETURN_IF_ERROR(flags.credentials.Check());
  Conversation conversation(flags);
  if (!flags.question.empty()) return conversation.Ask(absl::StrJoin(flags.question, " "));
  while (true) {
    if (isatty(STDIN_FILENO) != 0) std::fputs("> ", stderr);
    std::string line;
    if (!std::getline(std::cin, line)) return absl::OkStatus();
    absl::StripAsciiWhitespace(&line);
    if (!line.empty()) RETURN_IF_ERROR(conversation.Ask(line));
  }
}

}  // namespace

void AddChatCommand(Command program) {
  Command command = program.Subcommand("chat", "Ask a question, with a user's best-matching notes");
  auto& flags = command.State<ChatFlags>();
  command.Add("QUESTION", flags.question, "Without one, each line of standard input is a turn");
  command.Add("--server", flags.server, "HOST:PORT of the store's gRPC");
  command.Add("--worker", flags.worker, "HOST:PORT of the worker's HTTP");
  command.Add("--user", flags.user, "Whose notes to search; without one, there are none");
  command.Add("--notes", flags.notes, "How many notes to retrieve").Range(0, kMaxPromptMemories);
  command.Add("--mode", flags.mode, "What may be reused").OneOf({"full", "exact", "repair"});
  command.Add("--method", flags.method, "The reuse method");
  command.Add("--recompute", flags.recompute, "The share of each note to compute").Range(0, 1);
  command.Add("--max-tokens", flags.max_tokens, "The longest answer").Range(1, 1 << 24);
  command.Add("--temperature", flags.temperature, "0 takes the likeliest token").Range(0, 2);
  command.Add("--json", flags.json, "Print each turn as a line of JSON");
  AddCredentialFlags(command, flags.credentials);
  command.OnRun([&flags] { return Chat(flags); });
}

}  // namespace memshift
