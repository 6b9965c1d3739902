#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/model/model_text.h"
#include "core/text/chat/answer_reader.h"
#include "services/worker/engine.h"
#include "services/worker/stop_filter.h"

namespace memshift {

struct AnswerReport {
  // The prompt's tokens that were not computed for it, neither at first nor by the guard.
  int CachedTokens() const;

  PromptReport prompt;
  int completion_tokens = 0;
  int reasoning_tokens = 0;   // among those
  std::string finish_reason;  // "stop", "length" or "tool_calls"; empty while the answer goes on
  std::string stop_string;    // that ended it, if one did
  // What the first token took at the worker, beyond the corrector's own stages.
  absl::Duration transfer_time;
  absl::Duration decode_time;
  double paged_reads = 0;  // of the decode, as in Sequence
};

// Makes an answer of what any engine decodes: ends it at a stop string, and parts it into thoughts,
// text and calls.
class Answer {
 public:
  // All three must outlive it.
  Answer(const ModelText& model, const ChatRequest& request, const Interrupt& interrupt)
      : model_(model), request_(request), interrupt_(interrupt) {}

  absl::Status Begin(Engine& engine);  // Call once, before all else.
  // Reads the next tokens, which may add nothing to be seen. Call until finished.
  absl::Status Next();

  bool finished() const { return !report_.finish_reason.empty(); }
  const ChatRequest& request() const { return request_; }
  const AnswerReport& report() const { return report_; }
  const std::vector<AnswerBlock>& blocks() const { return reader_->blocks(); }
  const std::vector<TokenLogprobs>& logprobs() const { return logprobs_; }

 private:
  std::string CutAtStop(DecodedStep& step);
  void Read(const std::string& text, std::string& finish_reason);

  const ModelText& model_;
  const ChatRequest& request_;
  const Interrupt& interrupt_;
  std::unique_ptr<Decoding> decoding_;
  StopFilter stop_filter_{request_.stop};
  std::unique_ptr<AnswerReader> reader_;
  size_t named_blocks_ = 0;

  size_t decoded_bytes_ = 0;
  size_t shown_bytes_ = 0;
  // Of tokens that may yet prove part of a stop string, each with the byte at which it starts.
  std::deque<std::pair<size_t, TokenLogprobs>> held_logprobs_;
  std::vector<TokenLogprobs> logprobs_;
  AnswerReport report_;
};

}  // namespace memshift
