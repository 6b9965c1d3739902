#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/text/chat/tools.h"
#include "core/text/template/jinja.h"
#include "core/text/template/marks.h"
#include "core/text/tokenizer/tokenizer.h"

namespace memshift {

struct ChatPart {
  std::string text;
  int memory = -1;  // The caller's index, if this part is a reusable memory.
};

struct ChatMessage {
  std::string role;
  std::vector<ChatPart> parts;  // Concatenated, they are the content.
  std::vector<ToolCall> tool_calls;
  std::string tool_call_id;  // Of a tool's result.
  bool pinned = false;       // in a session
  std::string name;          // of who speaks
};

inline bool IsStandardRole(std::string_view role) {
  return role == "system" || role == "user" || role == "assistant" || role == "tool";
}

// Where a message's own text begins, past what the template puts before it.
struct MessageStart {
  int token;  // in the segment
  int message;
};

// A stretch of a prompt that was tokenized alone. Never empty.
struct Segment {
  std::vector<TokenId> tokens;
  int memory = -1;
  std::vector<MessageStart> starts;  // An empty message has none.
};

// A model's own chat template. Immutable, so threads may share one.
class ChatTemplate {
 public:
  // `tokenizer` must outlive the result. A model with no template loads, and fails in Render.
  static absl::StatusOr<std::unique_ptr<ChatTemplate>> Load(const std::filesystem::path& model_dir,
                                                            const Tokenizer& tokenizer);

  // The prompt for the assistant's next turn. Only the template's own text gives control tokens.
  //
  // Each memory is a segment of its own, whose tokens are EncodeText of its text. A memory has no
  // segment if it is empty, or if the template drops or cuts it; what a cut leaves is plain text.
  //
  // Each of `tools` is JSON, as OpenAI takes it. With `opens_call`, the prompt goes on to where
  // the JSON of a call begins.
  //
  // FailedPrecondition if the model has no template; InvalidArgument if the text is not UTF-8 or
  // the template rejects the messages.
  absl::StatusOr<std::vector<Segment>> Render(std::span<const ChatMessage> messages,
                                              std::span<const std::string> tools = {},
                                              bool opens_call = false) const;

  const CallFormat& call_format() const { return call_format_; }

 private:
  explicit ChatTemplate(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  // `messages` is as the template takes it, with any marks in it.
  absl::StatusOr<MixedText> RenderMarked(nlohmann::ordered_json messages,
                                         const nlohmann::ordered_json& tools) const;
  absl::StatusOr<std::vector<Segment>> Tokenize(const MixedText& prompt,
                                                std::span<const MarkedSpan> memories,
                                                std::span<const MessageStart> starts) const;

  const Tokenizer* tokenizer_;
  std::optional<JinjaTemplate> template_;
  bool knows_tools_ = false;
  CallFormat call_format_;
  nlohmann::ordered_json variables_;  // All but the messages.
};

}  // namespace memshift
