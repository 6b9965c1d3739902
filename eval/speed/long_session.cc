#include "eval/speed/long_session.h"

#include <map>

#include "client/cpp/chat_client.h"
#include "eval/harness/summary.h"
#include "eval/harness/synthetic_text.h"

namespace memshift {
namespace {

constexpr int kFillerTokens = 120;
constexpr int kFrameTokens = 5;  // about what a template puts around a message
constexpr const char* kSessionSides[] = {"unpruned", "pruned"};

}  // namespace

absl::StatusOr<nlohmann::ordered_json> MeasureLongSession(const Node& node,
                                                          const LongSessionOptions& options,
                                                          const Interrupt& interrupt) {
  const Runtime& runtime = node.runtime();
  std::mt19937 random(1);
  nlohmann::json messages = nlohmann::json::array();
  const auto add = [&](const char* role, int tokens, const std::string& ending = "") {
    ASSIGN_OR_RETURN(const std::string text, SyntheticText(*runtime.tokenizer, tokens, random));
    messages.push_back({{"role", role}, {"content", text + ending}});
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(add("system", kFillerTokens));
  while ((messages.size() + 1) * (kFillerTokens + kFrameTokens) < options.tokens) {
    RETURN_IF_ERROR(add("user", kFillerTokens));
    RETURN_IF_ERROR(add("assistant", kFillerTokens));
  }

  ChatClient worker(node.http_address());
  std::map<std::string, std::vector<double>> figures[2];
  // Round 0 builds the sessions. The pruned one goes first, or it would start from the other's KV.
  for (int round = 0; round <= options.rounds; ++round) {
    RETURN_IF_ERROR(add("user", 20, "Write a long story about that."));
    for (const int side : {1, 0}) {
      RETURN_IF_ERROR(interrupt());
      nlohmann::json session{{"session", kSessionSides[side]}};
      if (side == 1)
        session.update({{"kv_budget", options.budget}, {"retention", options.retention}});
      ASSIGN_OR_RETURN(const ChatResult turn,
                       worker.Chat({{"messages", messages},
                                    {"max_tokens", round == 0 ? 1 : options.answer_tokens},
                                    {"temperature", 0},
                                    {"memshift", session}}));
      if (round == 0) continue;
      auto& own = figures[side];
      for (const char* name : {"prompt_tokens", "completion_tokens"})
        own[name].push_back(turn.usage.at(name));
      for (const char* name : {"recalled_tokens", "kv_reads"})
        own[name].push_back(turn.report.at(name));
      own["ttft_ms"].push_back(absl::ToDoubleMilliseconds(turn.first_token_time));
      own["turn_ms"].push_back(absl::ToDoubleMilliseconds(turn.total_time));
    }
    RETURN_IF_ERROR(add("assistant", options.answer_tokens));
  }

  Report result = DescribeMachine(runtime);
  for (const int side : {0, 1}) {
    for (const auto& [name, values] : figures[side])
      result[kSessionSides[side]][name] = Median(values);
  }
  return result;
}

std::string FormatLongSession(const nlohmann::ordered_json& result) {
  std::string text =
      fmt::format("{}. Medians of the timed turns.\n{:18}{:>12}{:>12}{:>8}\n", MachineOf(result),
                  "", kSessionSides[0], kSessionSides[1], "ratio");
  for (const auto& [name, value] : result[kSessionSides[0]].items()) {
    const double whole = value;
    const double pruned = result[kSessionSides[1]][name];
    text += fmt::format("{:18}{:12.0f}{:12.0f}{:>8}\n", name, whole, pruned,
                        whole > 0 ? fmt::format("{:.2f}", pruned / whole) : "-");
  }
  return text;
}

}  // namespace memshift
