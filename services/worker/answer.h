#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/model/model_text.h"
#include "core/text/chat/call_reader.h"
#include "services/worker/engine.h"
#include "services/worker/stop_filter.h"

namespace memshift {

struct AnswerReport {
  PromptReport prompt;
  int completion_tokens = 0;
  std::string finish_reason;  // "stop", "length" or "tool_calls"; empty while the answer goes on
  // What the first token took at the worker, beyond the corrector's own stages.
  absl::Duration transfer_time;
  absl::Duration decode_time;
};

// Some of an answer, as its client sees it.
struct AnswerPart {
  bool empty() const { return text.empty() && calls.empty() && logprobs.empty(); }
  void Append(AnswerPart more);

  std::string text;
  std::vector<ToolCall> calls;
  std::vector<TokenLogprobs> logprobs;
};

// Makes a chat's answer of what any engine decodes: ends it at a stop string, and finds its calls.
class Answer {
 public:
  Answer(const ModelText& model, ChatRequest request, Interrupt interrupt);

  absl::Status Begin(Engine& engine);  // Call once, before Next.
  // What the next tokens add, which may be nothing. Call until finished.
  absl::StatusOr<AnswerPart> Next();

  bool finished() const { return !report_.finish_reason.empty(); }
  const ChatRequest& request() const { return request_; }
  const AnswerReport& report() const { return report_; }

 private:
  AnswerPart CutAtStop(DecodedStep& step);
  void TakeCalls(AnswerPart& part, std::string& finish_reason);

  const ModelText& model_;
  const ChatRequest request_;
  const Interrupt interrupt_;
  std::unique_ptr<Decoding> decoding_;
  StopFilter stop_filter_{request_.stop};
  std::optional<CallReader> call_reader_;

  size_t decoded_bytes_ = 0;
  size_t shown_bytes_ = 0;
  // Of tokens that may yet prove part of a stop string, each with the byte at which it starts.
  std::deque<std::pair<size_t, TokenLogprobs>> held_logprobs_;
  int calls_ = 0;
  AnswerReport report_;
};

}  // namespace memshift
