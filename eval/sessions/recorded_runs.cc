#include "eval/sessions/recorded_runs.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "core/text/chat/ordered_json.h"
#include "eval/harness/case.h"

namespace memshift {
namespace {

void CollectValues(const nlohmann::ordered_json& json, std::vector<std::string>& values) {
  if (json.is_structured()) {
    for (const auto& item : json) CollectValues(item, values);
  } else if (json.is_string() || json.is_number()) {
    std::string text = json.dump();
    if (json.is_string()) text = text.substr(1, text.size() - 2);
    if (text.size() > 1) values.push_back(std::move(text));
  }
}

// Each value is looked for past the one before it, and past the message's own text.
std::vector<TokenRange> CopiedValues(const Tokenizer& tokenizer, const ChatMessage& message,
                                     const RecordedTurn& turn) {
  std::vector<TokenRange> ranges;
  int next = 0;
  const auto advance = [&](const std::string& text) -> std::optional<TokenRange> {
    for (const TokenRange range : FindValue(tokenizer, turn.reply, text)) {
      if (range.first < next) continue;
      next = range.end;
      return range;
    }
    return std::nullopt;
  };
  for (const ToolCall& call : message.tool_calls) {
    advance(call.name);
    for (const std::string& value : ArgumentValues(call)) {
      const auto range = advance(value);
      if (range && !FindValue(tokenizer, turn.transcript.prompt.tokens, value).empty()) {
        ranges.push_back(*range);
      }
    }
  }
  return ranges;
}

absl::StatusOr<std::vector<RecordedTurn>> TurnsOf(const Runtime& runtime,
                                                  const LoggedRequest& run) {
  const ModelConfig& config = runtime.model->config();
  const std::span messages(run.messages);
  std::vector<RecordedTurn> turns;
  for (int i = 1; i < messages.size(); ++i) {
    if (messages[i].role != "assistant") continue;
    RecordedTurn turn{.message = i};
    ASSIGN_OR_RETURN(turn.transcript, RenderTranscript(runtime, messages.first(i), run.tools));
    ASSIGN_OR_RETURN(const Transcript whole,
                     RenderTranscript(runtime, messages.first(i + 1), run.tools));
    const std::vector<TokenId>& tokens = whole.prompt.tokens;
    const auto first = std::ranges::mismatch(tokens, turn.transcript.prompt.tokens).in1;
    for (const TokenId token : std::span(first, tokens.end())) {
      turn.reply.push_back(token);
      if (std::ranges::count(config.stop_tokens, token) > 0) break;
    }
    if (turn.transcript.size() + turn.reply.size() > config.context) break;
    if (turn.reply.empty()) continue;
    turn.values = CopiedValues(*runtime.tokenizer, messages[i], turn);
    turns.push_back(std::move(turn));
  }
  return turns;
}

}  // namespace

absl::StatusOr<std::vector<LoggedRequest>> ReadRuns(const RunSample& sample) {
  ASSIGN_OR_RETURN(const File file, OpenFile(sample.data));
  auto runs = ReadRequestLog(file.get(), SIZE_MAX, [](auto&&...) -> absl::StatusOr<std::string> {
    return InvalidArgument("a run must hold its notes' text");
  });
  RETURN_IF_ERROR(Annotate(runs.status(), sample.data));
  for (const std::string& task : sample.tasks) {
    if (std::ranges::count(*runs, task, &LoggedRequest::task) == 0) {
      return InvalidArgument("{} has no task {:.64}", sample.data, task);
    }
  }
  std::erase_if(*runs, [&](const LoggedRequest& run) {
    return !sample.tasks.empty() && std::ranges::count(sample.tasks, run.task) == 0;
  });
  return runs;
}

absl::StatusOr<std::vector<RecordedRun>> CutIntoTurns(const Runtime& runtime,
                                                      const RunSample& sample,
                                                      std::vector<LoggedRequest> requests,
                                                      int longer_than) {
  std::vector<size_t> order(requests.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));
  std::map<size_t, RecordedRun> drawn;
  for (const size_t index : order) {
    if (drawn.size() == sample.limit) break;
    auto turns = TurnsOf(runtime, requests[index]);
    RETURN_IF_ERROR(Annotate(turns.status(), sample.data + ": " + requests[index].place));
    if (turns->empty()) continue;
    RecordedRun run{std::move(requests[index]), *std::move(turns)};
    const int tokens = run.turns.back().transcript.size();
    if (tokens > longer_than && tokens - run.SystemTokens() >= sample.min_history) {
      drawn.emplace(index, std::move(run));
    }
  }
  if (drawn.empty()) return InvalidArgument("{} has no run that is long enough", sample.data);
  std::vector<RecordedRun> runs;
  runs.reserve(drawn.size());
  for (auto& [index, run] : drawn) runs.push_back(std::move(run));
  return runs;
}

absl::StatusOr<Transcript> RenderTranscript(const Runtime& runtime,
                                            std::span<const ChatMessage> messages,
                                            std::span<const std::string> tools) {
  ASSIGN_OR_RETURN(const auto segments, runtime.chat_template->Render(messages, {tools}));
  Transcript transcript{Case::Of(segments, *runtime.tokenizer).prompt};
  const ModelConfig& config = runtime.model->config();
  if (transcript.size() == 0 || std::ranges::max(transcript.prompt.tokens) >= config.vocabulary) {
    return OutOfRange("the prompt is empty, or has a token that the model lacks");
  }
  transcript.window = config.widest_window();
  transcript.FindMessages(segments, messages, config.stop_tokens);
  return transcript;
}

std::vector<std::string> ArgumentValues(const ToolCall& call) {
  std::vector<std::string> values;
  if (const auto json = ParseInOrder(call.arguments); json.ok()) CollectValues(*json, values);
  return values;
}

std::vector<TokenRange> FindValue(const Tokenizer& tokenizer, std::span<const TokenId> tokens,
                                  const std::string& value) {
  std::string text;
  std::vector<size_t> starts;
  for (const TokenId token : tokens) {
    starts.push_back(text.size());
    const std::string_view bytes = tokenizer.TokenBytes(token);
    text += bytes.empty() ? "\n" : bytes;
  }
  const auto joined = [&](size_t at) {
    return at > 0 && absl::ascii_isalnum(text[at - 1]) && absl::ascii_isalnum(text[at]);
  };
  const auto after = [&](size_t at) -> int {
    return std::ranges::upper_bound(starts, at) - starts.begin();
  };
  std::vector<TokenRange> ranges;
  if (value.empty()) return ranges;
  for (size_t at = text.find(value); at != std::string::npos; at = text.find(value, at + 1)) {
    if (joined(at) || joined(at + value.size())) continue;
    ranges.push_back({after(at) - 1, after(at + value.size() - 1)});
  }
  return ranges;
}

}  // namespace memshift
