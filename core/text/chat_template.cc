#include "core/text/chat_template.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "base/file.h"
#include "core/text/config.h"
#include "core/text/unicode.h"

namespace memshift {
namespace {

// Some templates build a control token from the role, as in '<|' + role + '|>'. The standard roles
// may take part in that; any other is the client's text.
jinja::Origin OriginOfRole(std::string_view role) {
  return IsStandardRole(role) ? jinja::kTemplate : jinja::kClient;
}

absl::StatusOr<jinja::Dict> ToDict(const ChatMessage& message, jinja::Origin origin) {
  if (!IsValidUtf8(message.role)) return InvalidArgument("the role is not valid UTF-8");
  jinja::Text content;
  for (const ChatPart& part : message.parts) {
    if (!IsValidUtf8(part.text)) return InvalidArgument("the text is not valid UTF-8");
    content.Append(part.text, part.memory >= 0 ? part.memory : origin);
  }
  jinja::Dict dict;
  Set(dict, "role", jinja::Text(message.role, OriginOfRole(message.role)));
  Set(dict, "content", std::move(content));
  if (!IsValidUtf8(message.name)) return InvalidArgument("the name is not valid UTF-8");
  if (!message.name.empty()) Set(dict, "name", jinja::Text(message.name, origin));
  jinja::List calls;
  for (const ToolCall& call : message.tool_calls) {
    if (!IsValidUtf8(call.id) || !IsValidUtf8(call.name) || !IsValidUtf8(call.arguments)) {
      return InvalidArgument("a tool call is not valid UTF-8");
    }
    calls.emplace_back(CallToDict(call, origin));
  }
  if (!calls.empty()) Set(dict, "tool_calls", std::move(calls));
  if (!IsValidUtf8(message.tool_call_id)) return InvalidArgument("a call's id is not valid UTF-8");
  if (!message.tool_call_id.empty()) {
    Set(dict, "tool_call_id", jinja::Text(message.tool_call_id, origin));
  }
  return dict;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(
    const std::filesystem::path& model_dir, const Tokenizer& tokenizer) {
  ASSIGN_OR_RETURN(TokenizerConfig config, ReadTokenizerConfig(model_dir));
  const std::filesystem::path file = model_dir / "chat_template.jinja";
  if (std::error_code error; std::filesystem::exists(file, error)) {
    ASSIGN_OR_RETURN(config.templates["default"], ReadFile(file));
  }

  std::unique_ptr<ChatTemplate> chat(new ChatTemplate(tokenizer));
  if (config.templates.empty()) return chat;
  const std::string place = "the chat template of " + model_dir.string();
  if (!config.templates.contains("default")) {
    return InvalidArgument("{}: none in the list is named 'default'", place);
  }
  absl::StatusOr<jinja::Template> parsed = jinja::Template::Parse(config.templates["default"]);
  RETURN_IF_ERROR(Annotate(parsed.status(), place));
  chat->template_ = *std::move(parsed);
  chat->knows_tools_ = TemplateKnowsTools(config.templates["default"]);
  chat->call_format_ = CallFormat::OfTemplate(config.templates["default"]);

  for (const auto& [name, spelling] : config.named_tokens) {
    Set(chat->variables_, name, jinja::Text(spelling, jinja::kTemplate));
  }
  Set(chat->variables_, "add_generation_prompt", true);
  Set(chat->variables_, "tools", jinja::None{});
  Set(chat->variables_, "documents", jinja::None{});
  return chat;
}

absl::StatusOr<std::vector<Segment>> ChatTemplate::Render(std::span<const ChatMessage> messages,
                                                          std::span<const std::string> tools,
                                                          bool opens_call) const {
  if (!template_) {
    return FailedPrecondition(
        "the model has no chat template; use an instruction-tuned model, or put a "
        "chat_template.jinja in its folder");
  }
  if (messages.empty()) return InvalidArgument("a chat needs at least one message");
  jinja::List list;
  for (const ChatMessage& message : messages) {
    absl::StatusOr<jinja::Dict> dict =
        ToDict(message, jinja::kFirstMessage - static_cast<int>(list.size()));
    if (!dict.ok()) return Annotate(dict.status(), fmt::format("messages[{}]", list.size()));
    list.emplace_back(*std::move(dict));
  }
  jinja::List definitions;
  for (const std::string& tool : tools) {
    if (!IsValidUtf8(tool)) return InvalidArgument("a tool is not valid UTF-8");
    definitions.push_back(JsonOrText(tool, jinja::kClient));
  }
  jinja::Dict variables = variables_;
  if (!knows_tools_) {
    list = InlineTools(list, definitions);
  } else if (!definitions.empty()) {
    Set(variables, "tools", std::move(definitions));
  }
  Set(variables, "messages", std::move(list));
  absl::StatusOr<jinja::Text> prompt = template_->Render(std::move(variables));
  if (!prompt.ok()) return Annotate(prompt.status(), "chat template");
  if (opens_call) prompt->Append(call_format_.opening, jinja::kTemplate);
  return Tokenize(*prompt, messages);
}

absl::StatusOr<std::vector<Segment>> ChatTemplate::Tokenize(
    const jinja::Text& prompt, std::span<const ChatMessage> messages) const {
  absl::flat_hash_map<jinja::Origin, int> message_of;
  for (int i = 0; i < messages.size(); ++i) {
    message_of[jinja::kFirstMessage - i] = i;
    for (const ChatPart& part : messages[i].parts) {
      if (part.memory >= 0) message_of[part.memory] = i;
    }
  }
  const std::string_view bytes = prompt.bytes();
  std::vector<Segment> segments;
  size_t begin = 0;                  // Of the bytes that are in no segment yet.
  std::vector<bool> trusted;         // A flag for each of those seen so far.
  std::vector<MessageStart> starts;  // Among those, counted in bytes.
  const auto end_segment = [&](int memory) -> absl::Status {
    const TextPlace place =
        begin == 0 && memory < 0 ? TextPlace::kPromptStart : TextPlace::kContinuation;
    std::vector<size_t> offsets;
    ASSIGN_OR_RETURN(
        std::vector<TokenId> tokens,
        tokenizer_->Encode(bytes.substr(begin, trusted.size()), trusted, place, &offsets));
    for (MessageStart& start : starts) {
      start.token =
          std::max<int>(0, std::ranges::upper_bound(offsets, start.token) - offsets.begin() - 1);
    }
    if (!tokens.empty()) segments.push_back({std::move(tokens), memory, starts});
    begin += trusted.size();
    trusted.clear();
    starts.clear();
    return absl::OkStatus();
  };
  int message = -1;
  // A memory that the template has cut or escaped no longer names its message. This is where such
  // text began, since the last that did.
  int unnamed = -1;
  for (const jinja::Text::Run& run : prompt.runs()) {
    const auto found = message_of.find(run.origin);
    const bool is_named = found != message_of.end();
    if (is_named && found->second != message && unnamed >= 0) {
      const std::vector<ChatPart>& parts = messages[found->second].parts;
      if (!parts.empty() && parts[0].memory >= 0 && parts[0].memory != run.origin) {
        message = found->second;
        starts.push_back({unnamed, message});
      }
    }
    const bool is_memory = run.origin >= 0;
    if (is_memory) RETURN_IF_ERROR(end_segment(-1));
    if (is_named && found->second != message) {
      message = found->second;
      starts.push_back({static_cast<int>(trusted.size()), message});
    }
    if (is_named) unnamed = -1;
    if (run.origin == jinja::kClient && unnamed < 0) unnamed = trusted.size();
    trusted.resize(run.end - begin, run.origin == jinja::kTemplate);
    if (is_memory) RETURN_IF_ERROR(end_segment(run.origin));
  }
  RETURN_IF_ERROR(end_segment(-1));

  // As in transformers, the template alone decides whether there is a BOS. Two in a row are a slip.
  if (!segments.empty()) {
    std::vector<TokenId>& tokens = segments.front().tokens;
    while (tokens.size() > 1 && tokens[0] == tokenizer_->bos() && tokens[1] == tokens[0]) {
      tokens.erase(tokens.begin());
      for (MessageStart& start : segments.front().starts)
        start.token = std::max(0, start.token - 1);
    }
  }
  return segments;
}

}  // namespace memshift
