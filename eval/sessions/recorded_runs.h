// Recorded agent runs, cut into the turns that a session would see.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/schedule/runtime.h"
#include "core/session/transcript.h"
#include "eval/replay/request_log.h"

namespace memshift {

struct RunSample {
  std::string data;
  std::vector<std::string> tasks;  // empty for all
  std::optional<int> limit;
  int min_history = 0;  // tokens past the system span, at a run's last turn
};

// Tokens [first, end).
struct TokenRange {
  int first;
  int end;
};

struct RecordedTurn {
  int message = 0;  // the assistant's, in the run
  Transcript transcript;
  std::vector<TokenId> reply;  // through its stop token
  // In the reply: the values of its calls that an earlier message has.
  std::vector<TokenRange> values;
};

struct RecordedRun {
  int SystemTokens() const { return turns.front().transcript.SystemEnd(); }

  LoggedRequest request;
  std::vector<RecordedTurn> turns;  // at least one; those that the model's context holds
};

// Reads and checks the file, and keeps the runs of the sample's tasks.
absl::StatusOr<std::vector<LoggedRequest>> ReadRuns(const RunSample& sample);

// The sample's runs, in the file's order. It is drawn from those whose last prompt has more than
// `longer_than` tokens.
absl::StatusOr<std::vector<RecordedRun>> CutIntoTurns(const Runtime& runtime,
                                                      const RunSample& sample,
                                                      std::vector<LoggedRequest> requests,
                                                      int longer_than);

absl::StatusOr<Transcript> RenderTranscript(const Runtime& runtime,
                                            std::span<const ChatMessage> messages,
                                            std::span<const std::string> tools = {});

// The strings and numbers in a call's arguments, as JSON spells them, but for single characters.
std::vector<std::string> ArgumentValues(const ToolCall& call);

// The tokens of each place where `tokens` spell `value`, not counting those inside a longer word.
std::vector<TokenRange> FindValue(const Tokenizer& tokenizer, std::span<const TokenId> tokens,
                                  const std::string& value);

}  // namespace memshift
