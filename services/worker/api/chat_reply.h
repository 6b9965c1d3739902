// OpenAI's reply bodies, with memshift's report.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "services/worker/answer.h"

namespace memshift {

// The JSON of one reply: whole, or as server-sent events.
class ChatReply {
 public:
  ChatReply(const ModelText& model, const ChatRequest& request);

  std::string Whole(const AnswerPart& answer, const AnswerReport& report) const;

  // The first event also carries the role.
  std::string PartEvent(const AnswerPart& part, bool first);
  // The finish reason with the report, then the usage if it was asked for, then [DONE].
  std::string LastEvents(const AnswerReport& report) const;

 private:
  nlohmann::ordered_json Envelope(const char* object) const;
  nlohmann::ordered_json Chunk(nlohmann::ordered_json delta) const;
  nlohmann::ordered_json Logprobs(const AnswerPart& part) const;

  const ModelText& model_;
  const bool logprobs_;
  const bool include_usage_;
  const std::string id_;
  const int64_t created_;
  int calls_ = 0;  // streamed so far
};

std::string ErrorEvent(const absl::Status& status);

std::string ModelBody(const std::string& model, int64_t created, int context);

}  // namespace memshift
