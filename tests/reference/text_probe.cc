// Lets the Python tests call core/text and core/hub: `text_probe MODEL` reads a JSON request from
// each line of stdin, and writes {"result": ...} or {"error": ...} for it.
#include <iostream>

#include "base/status.h"
#include "core/hub/hub.h"
#include "core/model/gguf/gguf.h"
#include "core/text/template/chat_template.h"
#include "core/text/tokenizer/detokenizer.h"
#include "nlohmann/json.hpp"

namespace memshift {
namespace {

using Json = nlohmann::ordered_json;

// A string, or a list of {"text", "memory"}.
std::vector<ChatPart> ToParts(const Json& content) {
  if (content.is_string()) return {{.text = content}};
  std::vector<ChatPart> parts;
  for (const Json& part : content) parts.push_back({part["text"], part.value("memory", -1)});
  return parts;
}

absl::StatusOr<Json> Answer(const Json& request, const Tokenizer& tokenizer,
                            const ChatTemplate& chat) {
  Json result = Json::array();
  if (request.contains("text")) {
    ASSIGN_OR_RETURN(result, tokenizer.EncodeText(request["text"].get<std::string>()));
  } else if (request.contains("prompt")) {
    const std::string text = request["prompt"];
    ASSIGN_OR_RETURN(result, tokenizer.Encode(text, std::vector<bool>(text.size(), true),
                                              TextPlace::kPromptStart));
  } else if (request.contains("decode")) {
    Detokenizer detokenizer(tokenizer);
    for (const TokenId id : request["decode"]) result.push_back(detokenizer.Push(id));
    result.push_back(detokenizer.Flush());
  } else if (request.contains("jinja")) {
    ASSIGN_OR_RETURN(const auto parsed, JinjaTemplate::Parse(request["jinja"].get<std::string>()));
    ASSIGN_OR_RETURN(const auto text, parsed.Render(request["variables"]));
    result = text.bytes;
  } else {
    std::vector<ChatMessage> messages;
    for (const Json& message : request.at("chat")) {
      messages.push_back({message["role"], ToParts(message["content"])});
    }
    ASSIGN_OR_RETURN(const std::vector<Segment> segments, chat.Render(messages));
    for (const Segment& segment : segments) result.push_back(segment.tokens);
  }
  return result;
}

absl::Status Serve(const std::string& model) {
  ASSIGN_OR_RETURN(const auto folder, ResolveModel(model));
  const GgufTokenizer own = IsGguf(folder) ? ReadGgufTokenizer(folder).value() : GgufTokenizer();
  ASSIGN_OR_RETURN(const auto tokenizer, IsGguf(folder)
                                             ? Tokenizer::Make(own.pipeline, own.config, folder)
                                             : Tokenizer::Load(folder));
  ASSIGN_OR_RETURN(const auto chat, IsGguf(folder)
                                        ? ChatTemplate::Make(own.config, folder, *tokenizer)
                                        : ChatTemplate::Load(folder, *tokenizer));
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<Json> result = Answer(Json::parse(line), *tokenizer, *chat);
    Json reply;
    reply[result.ok() ? "result" : "error"] = result.value_or(Message(result.status()));
    std::cout << reply << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace memshift

int main(int argc, char** argv) {
  MEMSHIFT_CHECK(argc == 2);
  const absl::Status status = memshift::Serve(argv[1]);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
