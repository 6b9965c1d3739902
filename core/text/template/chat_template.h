#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/text/template/dialect.h"
#include "core/text/template/marks.h"
#include "core/text/tokenizer/detokenizer.h"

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
  std::string reasoning;     // the thought that came before an assistant's message
};

inline constexpr size_t kMostVariableBytes = 1 << 20;

struct RenderOptions {
  std::span<const std::string> tools;  // each as the JSON that OpenAI takes
  std::string variables;               // a JSON object of more for the template, or empty
  bool opens_call = false;             // The prompt goes on past a call's opening.
  bool continues = false;              // The prompt ends with the last message's own text.
};

// Two plain parts of an HTTP request get a line end between them, unless they meet at a blank.
inline void AppendPlainPart(std::string_view part, std::string& text) {
  const auto is_blank = [](char byte) { return kBlanks.find(byte) != kBlanks.npos; };
  if (!text.empty() && !part.empty() && !is_blank(text.back()) && !is_blank(part.front()))
    text += '\n';
  text += part;
}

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
  static absl::StatusOr<std::unique_ptr<ChatTemplate>> Make(TokenizerConfig config,
                                                            const std::filesystem::path& model,
                                                            const Tokenizer& tokenizer);

  // The prompt for the assistant's next turn. Only the template's own text gives control tokens.
  //
  // Each memory is a segment of its own, whose tokens are EncodeText of its text. A memory has no
  // segment if it is empty, or if the template drops or cuts it; what a cut leaves is plain text.
  //
  // FailedPrecondition if the model has no template; InvalidArgument if the text is not UTF-8 or
  // the template rejects the messages.
  absl::StatusOr<std::vector<Segment>> Render(std::span<const ChatMessage> messages,
                                              const RenderOptions& options = {}) const;

  const AnswerFormat& format() const { return dialect_.format(); }
  const TokenSpelling& spelling() const { return *spelling_; }

 private:
  explicit ChatTemplate(const Tokenizer& tokenizer) : tokenizer_(&tokenizer) {}

  absl::StatusOr<OrderedJson> VariablesFor(const RenderOptions& options) const;
  // `messages` is as the template takes it, with any marks in it.
  absl::StatusOr<MixedText> RenderMarked(OrderedJson messages, const OrderedJson& tools,
                                         OrderedJson variables) const;
  absl::StatusOr<std::vector<Segment>> Tokenize(const MixedText& prompt,
                                                std::span<const MarkedSpan> memories,
                                                std::span<const MessageStart> starts) const;

  const Tokenizer* tokenizer_;
  std::optional<JinjaTemplate> template_;
  Dialect dialect_;
  std::optional<TokenSpelling> spelling_;
  nlohmann::ordered_json variables_;  // All but the messages.
};

}  // namespace memshift
