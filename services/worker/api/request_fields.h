// The fields that the protocols have in common, under whatever name each gives them.
#pragma once

#include "services/worker/api/json_fields.h"
#include "services/worker/chat_request.h"

namespace memshift {

// The model, as far as requests and replies depend on it.
struct ServedModel {
  std::string name;
  int vocabulary = INT32_MAX;
  int context = 0;
  // The model's own, for what a request leaves out.
  SamplingOptions sampling;
  std::optional<int> max_tokens;
  AnswerFormat format;
  const Tokenizer* tokenizer = nullptr;
};

// Sampling as vLLM takes it, `stream`, and `memshift`. The last of `limits` that is there bounds
// the answer.
void ReadDecoding(JsonFields& fields, const ServedModel& model,
                  std::initializer_list<std::string_view> limits, ChatRequest& request);
void ReadStops(JsonFields& fields, std::string_view name, ChatRequest& request);

// `chat_template_kwargs`, and what the protocol's own fields say of thinking.
struct Thinking {
  std::optional<std::string> effort;
  std::optional<bool> enabled;
};
void ReadTemplateVariables(JsonFields& fields, const Thinking& thinking, ChatRequest& request);

// Adds a text, or a list of parts, to a message. `read_other` gets each part that is no text.
void ReadContent(
    JsonFields& fields, std::string_view name, v1::ChatMessage& message,
    absl::FunctionRef<bool(const std::string& type, JsonFields& part)> read_other =
        [](const std::string&, JsonFields&) { return false; });
// Two plain texts in a row become one.
void AddPart(v1::Part part, v1::ChatMessage& message);
// Sets the role, and memshift's own fields of a message.
void ReadSpeaker(JsonFields& fields, v1::ChatMessage& message);
// A text is taken as it is, and any other JSON is written out.
std::string ReadArguments(JsonFields& fields, std::string_view name);

}  // namespace memshift
