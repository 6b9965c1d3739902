#include "eval/speed/long_session.h"

#include <array>
#include <map>

#include "client/cpp/chat_client.h"
#include "eval/harness/summary.h"
#include "eval/harness/synthetic_text.h"

namespace memshift {
namespace {

constexpr int kFillerTokens = 120;
constexpr int kFrameTokens = 5;  // about what a template puts around a message

// Two ways to serve one transcript, and what each took. The second is held against the first.
struct Race {
  void Add(int side, const char* name, double value) { figures[side][name].push_back(value); }
  void Describe(Report& report) const {
    for (const int side : {0, 1}) {
      for (const auto& [name, values] : figures[side]) report[sides[side]][name] = Median(values);
    }
  }

  std::array<const char*, 2> sides;
  std::map<std::string, std::vector<double>> figures[2];
};

constexpr std::array kTurnSides{"unpruned", "pruned"};
constexpr std::array kRestartSides{"prefilled", "resumed"};

class LongSession {
 public:
  LongSession(ScratchNode& scratch, const LongSessionOptions& options, const Interrupt& interrupt)
      : scratch_(scratch), options_(options), interrupt_(interrupt) {}

  absl::StatusOr<Report> Measure() {
    RETURN_IF_ERROR(Add("system", kFillerTokens));
    while ((messages_.size() + 1) * (kFillerTokens + kFrameTokens) < options_.tokens) {
      RETURN_IF_ERROR(Add("user", kFillerTokens));
      RETURN_IF_ERROR(Add("assistant", kFillerTokens));
    }
    for (int round = 0; round <= options_.rounds; ++round) RETURN_IF_ERROR(TimeTurn(round));
    for (int round = 0; round < options_.rounds; ++round) RETURN_IF_ERROR(TimeRestart());
    Report report = DescribeMachine(scratch_.node->runtime());
    turns_.Describe(report);
    restarts_.Describe(report);
    return report;
  }

 private:
  absl::Status Add(const char* role, int tokens, const std::string& ending = "") {
    ASSIGN_OR_RETURN(const std::string text,
                     SyntheticText(*scratch_.node->runtime().tokenizer, tokens, random_));
    messages_.push_back({{"role", role}, {"content", text + ending}});
    return absl::OkStatus();
  }

  absl::StatusOr<ChatResult> Ask(const nlohmann::json& messages, int tokens,
                                 const nlohmann::json& reuse) const {
    RETURN_IF_ERROR(interrupt_());
    return ChatClient(scratch_.node->http_address())
        .Chat({{"messages", messages},
               {"user", "bench"},
               {"max_tokens", tokens},
               {"logit_bias", EndlessBias()},
               {"temperature", 0},
               {"memshift", reuse}});
  }

  // So that both sides decode as many tokens.
  nlohmann::json EndlessBias() const {
    nlohmann::json bias = nlohmann::json::object();
    for (const TokenId stop : scratch_.node->runtime().config.stop_tokens)
      bias[std::to_string(stop)] = -100;
    return bias;
  }

  // Round 0 builds the sessions. The pruned one goes first, or it would start from the other's KV.
  absl::Status TimeTurn(int round) {
    RETURN_IF_ERROR(Add("user", 20, "Write a long story about that."));
    for (const int side : {1, 0}) {
      const nlohmann::json reuse = side == 1 ? pruned_ : nlohmann::json{{"session", "unpruned"}};
      ASSIGN_OR_RETURN(const ChatResult turn,
                       Ask(messages_, round == 0 ? 1 : options_.answer_tokens, reuse));
      if (round == 0) continue;
      for (const char* name : {"prompt_tokens", "completion_tokens"})
        turns_.Add(side, name, turn.usage.at(name));
      for (const char* name : {"recalled_tokens", "kv_reads"})
        turns_.Add(side, name, turn.report.at(name));
      turns_.Add(side, "ttft_ms", absl::ToDoubleMilliseconds(turn.first_token_time));
      turns_.Add(side, "turn_ms", absl::ToDoubleMilliseconds(turn.total_time));
    }
    return Add("assistant", options_.answer_tokens);
  }

  absl::Status TimeRestart() {
    RETURN_IF_ERROR(Add("user", 20));
    RETURN_IF_ERROR(scratch_.Restart());
    const nlohmann::json full{{"mode", "full"}};
    // A process's first request also pays for its threads and its scratch memory.
    RETURN_IF_ERROR(Ask(nlohmann::json::array({messages_[1]}), 1, full).status());
    for (const int side : {1, 0}) {
      ASSIGN_OR_RETURN(const ChatResult turn, Ask(messages_, 1, side == 1 ? pruned_ : full));
      restarts_.Add(side, "fresh_tokens", turn.report.at("fresh_tokens"));
      restarts_.Add(side, "fetch_ms", turn.report.at("stage_ms").at("fetch"));
      restarts_.Add(side, "ttft_ms", absl::ToDoubleMilliseconds(turn.first_token_time));
    }
    return Add("assistant", options_.answer_tokens);
  }

  ScratchNode& scratch_;
  const LongSessionOptions& options_;
  const Interrupt& interrupt_;
  const nlohmann::json pruned_{
      {"session", "pruned"}, {"kv_budget", options_.budget}, {"retention", options_.retention}};
  std::mt19937 random_{1};
  nlohmann::json messages_ = nlohmann::json::array();
  Race turns_{kTurnSides};
  Race restarts_{kRestartSides};
};

std::string FormatRace(const nlohmann::ordered_json& result, const char* title,
                       const std::array<const char*, 2>& sides) {
  std::string text = fmt::format("{:18}{:>12}{:>12}{:>8}\n", title, sides[0], sides[1], "ratio");
  for (const auto& [name, value] : result[sides[0]].items()) {
    const double first = value;
    const double second = result[sides[1]][name];
    text += fmt::format("{:18}{:12.0f}{:12.0f}{:>8}\n", name, first, second,
                        first >= 1 ? fmt::format("{:.2f}", second / first) : "-");
  }
  return text;
}

}  // namespace

absl::StatusOr<nlohmann::ordered_json> MeasureLongSession(ScratchNode& scratch,
                                                          const LongSessionOptions& options,
                                                          const Interrupt& interrupt) {
  return LongSession(scratch, options, interrupt).Measure();
}

std::string FormatLongSession(const nlohmann::ordered_json& result) {
  return fmt::format("{}. Medians of the timed turns.\n{}\n{}", MachineOf(result),
                     FormatRace(result, "A turn", kTurnSides),
                     FormatRace(result, "After a restart", kRestartSides));
}

}  // namespace memshift
