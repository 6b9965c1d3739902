#include "core/text/template/chat_template.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "core/text/tokenizer/config.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

constexpr size_t kMostTemplateBytes = 1 << 20;
constexpr size_t kMostVariables = 256;
constexpr char kEndOfPrompt = '\xfe';  // No UTF-8 has it.

absl::Status CheckText(const ChatMessage& message) {
  if (!IsValidUtf8(message.reasoning)) return InvalidArgument("the reasoning is not valid UTF-8");
  if (!IsValidUtf8(message.role)) return InvalidArgument("the role is not valid UTF-8");
  if (!IsValidUtf8(message.name)) return InvalidArgument("the name is not valid UTF-8");
  if (!IsValidUtf8(message.tool_call_id)) return InvalidArgument("a call's id is not valid UTF-8");
  for (const ChatPart& part : message.parts) {
    if (!IsValidUtf8(part.text)) return InvalidArgument("the text is not valid UTF-8");
  }
  for (const ToolCall& call : message.tool_calls) {
    if (!IsValidUtf8(call.id) || !IsValidUtf8(call.name) || !IsValidUtf8(call.arguments))
      return InvalidArgument("a tool call is not valid UTF-8");
  }
  return absl::OkStatus();
}

// A chat as a template takes it. Parts are numbered through all messages.
class MarkedChat {
 public:
  explicit MarkedChat(std::span<const ChatMessage> messages) : messages_(messages) {
    for (const ChatMessage& message : messages) {
      for (const ChatPart& part : message.parts) {
        parts_.push_back(&part);
        is_marked_.push_back(part.memory >= 0 && !part.text.empty());
      }
    }
  }

  // Its memories are marked, which also stops a `trim` at them. `marks_messages` adds marks around
  // each message's own text, numbered on from the parts.
  nlohmann::ordered_json ToJson(bool marks_messages) const {
    auto list = nlohmann::ordered_json::array();
    int number = 0;
    for (const ChatMessage& message : messages_) {
      std::string content;
      for (const ChatPart& part : message.parts) {
        content += is_marked_[number] ? Marked(part.text, number) : part.text;
        ++number;
      }
      const auto own = [&](const std::string& text) {
        const absl::string_view core = absl::StripAsciiWhitespace(text);
        if (!marks_messages || core.empty()) return text;
        return std::string(text).replace(
            core.data() - text.data(), core.size(),
            Marked({core.data(), core.size()}, parts_.size() + list.size()));
      };
      // Some templates build a control token from the role, as in '<|' + role + '|>'.
      nlohmann::ordered_json dict{
          {"role", IsStandardRole(message.role) ? Trusted(message.role) : message.role},
          {"content", own(content)}};
      if (!message.name.empty()) dict["name"] = own(message.name);
      if (!message.reasoning.empty()) dict["reasoning_content"] = own(message.reasoning);
      for (ToolCall call : message.tool_calls) {
        call.name = own(call.name);
        dict["tool_calls"].push_back(CallToJson(call));
      }
      if (!message.tool_call_id.empty()) dict["tool_call_id"] = message.tool_call_id;
      list.push_back(std::move(dict));
    }
    return list;
  }

  // The memories that stand whole in the prompt, each numbered as the caller has it. Any other
  // is plain text from now on, and `lost_one` says that this call has found one.
  std::vector<MarkedSpan> TakeMemories(MixedText& prompt, bool& lost_one) {
    std::vector<MarkedSpan> spans;
    std::vector<bool> is_whole(parts_.size());
    for (const auto& [begin, end, number] : PairMarks(TakeMarks(prompt))) {
      if (number >= parts_.size() ||
          prompt.bytes.compare(begin, end - begin, parts_[number]->text) != 0)
        continue;
      is_whole[number] = true;
      spans.push_back({begin, end, parts_[number]->memory});
    }
    lost_one = is_whole != is_marked_;
    is_marked_ = std::move(is_whole);
    return spans;
  }

  // Where each message's text begins in `prompt`, in bytes. `marked` has the marks of messages.
  // They may have changed what a template does, so only those count that stand where the two agree.
  std::vector<MessageStart> FindStarts(const MixedText& prompt, MixedText marked) const {
    const std::vector<Mark> marks = TakeMarks(marked);
    const std::string& text = prompt.bytes;
    const size_t head = std::ranges::mismatch(text, marked.bytes).in1 - text.begin();
    const size_t tail =
        std::mismatch(text.rbegin(), text.rend(), marked.bytes.rbegin(), marked.bytes.rend())
            .first -
        text.rbegin();
    std::vector<MessageStart> starts;
    std::vector<bool> has_start(messages_.size());
    size_t floor = 0;
    for (auto [offset, number, opens] : marks) {
      const size_t message = number - parts_.size();
      const size_t to_end = marked.bytes.size() - offset;
      if (message >= messages_.size() || (offset > head && to_end > tail)) continue;
      offset = std::max(floor, offset > head ? text.size() - to_end : offset);
      size_t start = offset;
      // Over blanks, or a quote that the template has added, or all that it has left of the text.
      while (start > floor && !prompt.trusted[start - 1]) --start;
      if (!has_start[message] && start < text.size())
        starts.push_back({static_cast<int>(start), static_cast<int>(message)});
      has_start[message] = true;
      floor = offset;
    }
    return starts;
  }

 private:
  const std::span<const ChatMessage> messages_;
  std::vector<const ChatPart*> parts_;
  std::vector<bool> is_marked_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Load(
    const std::filesystem::path& model_dir, const Tokenizer& tokenizer) {
  ASSIGN_OR_RETURN(TokenizerConfig config, ReadTokenizerConfig(model_dir));
  const std::filesystem::path file = model_dir / "chat_template.jinja";
  if (std::error_code error; std::filesystem::exists(file, error)) {
    ASSIGN_OR_RETURN(config.templates["default"], ReadFile(file));
  }
  return Make(std::move(config), model_dir, tokenizer);
}

absl::StatusOr<std::unique_ptr<ChatTemplate>> ChatTemplate::Make(TokenizerConfig config,
                                                                 const std::filesystem::path& model,
                                                                 const Tokenizer& tokenizer) {
  std::unique_ptr<ChatTemplate> chat(new ChatTemplate(tokenizer));
  chat->spelling_.emplace(tokenizer, chat->format().Markers());
  if (config.templates.empty()) return chat;
  const std::string place = "the chat template of " + model.string();
  if (!config.templates.contains("default")) {
    return InvalidArgument("{}: none in the list is named 'default'", place);
  }
  if (config.templates["default"].size() > kMostTemplateBytes) {
    return InvalidArgument("{} has over {} bytes", place, kMostTemplateBytes);
  }
  absl::StatusOr<JinjaTemplate> parsed = JinjaTemplate::Parse(config.templates["default"]);
  RETURN_IF_ERROR(Annotate(parsed.status(), place));
  chat->template_ = *std::move(parsed);

  chat->variables_ = {{"add_generation_prompt", true}, {"tools", nullptr}, {"documents", nullptr}};
  for (const auto& [name, spelling] : config.named_tokens)
    chat->variables_[name] = Trusted(spelling);
  chat->dialect_ = Dialect::Learn(*chat->template_, config.templates["default"], chat->variables_);
  chat->spelling_.emplace(tokenizer, chat->format().Markers());
  return chat;
}

absl::StatusOr<std::vector<Segment>> ChatTemplate::Render(std::span<const ChatMessage> messages,
                                                          const RenderOptions& options) const {
  if (!template_) {
    return FailedPrecondition(
        "the model has no chat template; use an instruction-tuned model, or put a "
        "chat_template.jinja in its folder");
  }
  if (messages.empty()) return InvalidArgument("a chat needs at least one message");
  for (size_t i = 0; i < messages.size(); ++i) {
    RETURN_IF_ERROR(Annotate(CheckText(messages[i]), fmt::format("messages[{}]", i)));
  }
  auto definitions = nlohmann::ordered_json::array();
  for (const std::string& tool : options.tools) {
    if (!IsValidUtf8(tool)) return InvalidArgument("a tool is not valid UTF-8");
    definitions.push_back(JsonOrText(tool));
  }

  if (options.continues &&
      (messages.back().role != "assistant" || !messages.back().tool_calls.empty())) {
    return InvalidArgument("only an assistant's message with no calls can be continued");
  }
  ASSIGN_OR_RETURN(const OrderedJson variables, VariablesFor(options));

  MarkedChat chat(messages);
  MixedText prompt;
  std::vector<MarkedSpan> memories;
  for (bool lost_one = true; lost_one;) {
    ASSIGN_OR_RETURN(prompt,
                     RenderMarked(chat.ToJson(/*marks_messages=*/false), definitions, variables));
    memories = chat.TakeMemories(prompt, lost_one);
  }
  const std::vector<MessageStart> starts = chat.FindStarts(
      prompt, RenderMarked(chat.ToJson(/*marks_messages=*/true), definitions, variables)
                  .value_or(MixedText()));
  if (options.opens_call) prompt.bytes += format().calls.opening();
  prompt.trusted.resize(prompt.bytes.size(), true);
  return Tokenize(prompt, memories, starts);
}

absl::StatusOr<OrderedJson> ChatTemplate::VariablesFor(const RenderOptions& options) const {
  OrderedJson variables = variables_;
  variables["add_generation_prompt"] = !options.continues;
  if (options.variables.size() > kMostVariableBytes) {
    return InvalidArgument("chat_template_kwargs has over {} bytes", kMostVariableBytes);
  }
  auto given = ParseInOrder(options.variables.empty() ? "{}" : options.variables);
  if (!given.ok() || !given->is_object() || given->size() > kMostVariables) {
    return InvalidArgument("chat_template_kwargs must be an object of up to {} fields",
                           kMostVariables);
  }
  for (auto& [name, value] : given->get_ref<OrderedJson::object_t&>()) {
    if (name == "messages" || (variables_.contains(name) && name != "documents")) {
      return InvalidArgument("chat_template_kwargs may not set {}", name);
    }
    variables[name] = std::move(value);
  }
  return absl::StatusOr<OrderedJson>(absl::in_place, std::move(variables));
}

absl::StatusOr<MixedText> ChatTemplate::RenderMarked(OrderedJson messages, const OrderedJson& tools,
                                                     OrderedJson variables) const {
  const bool continues = variables["add_generation_prompt"] == false;
  if (continues) messages.back()["content"].get_ref<std::string&>() += kEndOfPrompt;
  dialect_.Write(std::move(messages), tools, variables);
  absl::StatusOr<MixedText> text = template_->Render(variables);
  RETURN_IF_ERROR(Annotate(text.status(), "chat template"));
  if (!continues) return text;
  const size_t end = text->bytes.find(kEndOfPrompt);
  if (end == text->bytes.npos)
    return InvalidArgument("the chat template drops the message to continue");
  text->bytes.resize(end);
  text->trusted.resize(end);
  return text;
}

// Here a start's `token` is a byte of the prompt.
absl::StatusOr<std::vector<Segment>> ChatTemplate::Tokenize(
    const MixedText& prompt, std::span<const MarkedSpan> memories,
    std::span<const MessageStart> starts) const {
  std::vector<Segment> segments;
  size_t begin = 0;  // of the bytes that are in no segment yet
  const auto end_segment = [&](size_t end, int memory) -> absl::Status {
    const TextPlace place =
        begin == 0 && memory < 0 ? TextPlace::kPromptStart : TextPlace::kContinuation;
    std::vector<bool> trusted(prompt.trusted.begin() + begin, prompt.trusted.begin() + end);
    if (memory >= 0) trusted.clear();
    std::vector<size_t> offsets;
    Segment segment{.memory = memory};
    ASSIGN_OR_RETURN(segment.tokens,
                     tokenizer_->Encode(std::string_view(prompt.bytes).substr(begin, end - begin),
                                        trusted, place, &offsets));
    for (; !starts.empty() && starts[0].token < end; starts = starts.subspan(1)) {
      const int next = std::ranges::upper_bound(offsets, starts[0].token - begin) - offsets.begin();
      segment.starts.push_back({std::max(0, next - 1), starts[0].message});
    }
    if (!segment.tokens.empty()) segments.push_back(std::move(segment));
    begin = end;
    return absl::OkStatus();
  };
  for (const MarkedSpan& memory : memories) {
    RETURN_IF_ERROR(end_segment(memory.begin, -1));
    RETURN_IF_ERROR(end_segment(memory.end, memory.number));
  }
  RETURN_IF_ERROR(end_segment(prompt.bytes.size(), -1));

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
