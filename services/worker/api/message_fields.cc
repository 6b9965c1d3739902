#include "services/worker/api/message_fields.h"

#include "base/status.h"
#include "core/text/template/chat_template.h"

namespace memshift {
namespace {

using nlohmann::json;

constexpr double kMostScore = 1e30;

class MessageReader {
 public:
  MessageReader(absl::Status& status, v1::Chat& chat) : status_(status), chat_(chat) {}

  void ReadMessages(JsonFields& fields) {
    const json* messages = fields.Any("messages");
    if (messages == nullptr || !messages->is_array() || messages->empty()) {
      return fields.Refuse("messages", "must be a list of at least one message");
    }
    for (size_t i = 0; i < messages->size() && status_.ok(); ++i) {
      ReadMessage((*messages)[i], fmt::format("messages[{}]", i));
    }
  }

 private:
  void ReadMessage(const json& object, const std::string& place) {
    JsonFields fields(object, place, status_);
    v1::ChatMessage& message = *chat_.add_messages();
    const std::string role = fields.Text("role").value_or("");
    message.set_role(role == "developer" ? "system" : role);
    if (!IsStandardRole(message.role())) {
      fields.Refuse("role", "must be system, developer, user, assistant or tool");
    }
    // Clients send these back as they got them.
    for (const char* name : {"refusal", "annotations"}) fields.Any(name);
    fields.AllowOnly("function_call", nullptr);
    message.set_tool_call_id(fields.Text("tool_call_id").value_or(""));
    message.set_name(fields.Text("name").value_or(""));
    message.set_shared(fields.Switch("shared").value_or(false));
    message.set_pinned(fields.Switch("pinned").value_or(false));
    if (const json* calls = fields.Any("tool_calls")) {
      if (!calls->is_array()) return fields.Refuse("tool_calls", "must be a list");
      for (size_t i = 0; i < calls->size() && status_.ok(); ++i) {
        ReadCall((*calls)[i], fmt::format("{}.tool_calls[{}]", place, i),
                 *message.add_tool_calls());
      }
    }

    const json* content = fields.Any("content");
    if (content == nullptr) {
      if (role != "assistant") fields.Refuse("content", "is missing");
    } else if (content->is_string()) {
      message.add_parts()->set_text(content->get_ref<const std::string&>());
    } else if (content->is_array()) {
      for (size_t i = 0; i < content->size() && status_.ok(); ++i) {
        ReadPart((*content)[i], fmt::format("{}.content[{}]", place, i), *message.add_parts());
      }
    } else {
      fields.Refuse("content", "must be a string or a list of parts");
    }
  }

  void ReadCall(const json& object, const std::string& place, v1::ToolCall& call) {
    JsonFields fields(object, place, status_);
    fields.Any("index");
    fields.AllowOnly("type", "function");
    call.set_id(fields.Text("id").value_or(""));
    const json* function = fields.Any("function");
    if (function == nullptr) return fields.Refuse("function", "is missing");
    JsonFields called(*function, fields.Place("function"), status_);
    call.set_name(called.Text("name").value_or(""));
    if (call.name().empty()) called.Refuse("name", "is missing");
    const json* arguments = called.Any("arguments");
    call.set_arguments(arguments == nullptr     ? "{}"
                       : arguments->is_string() ? arguments->get<std::string>()
                                                : arguments->dump());
  }

  void ReadPart(const json& object, const std::string& place, v1::Part& part) {
    JsonFields fields(object, place, status_);
    if (fields.Text("type").value_or("text") != "text") fields.Refuse("type", "must be \"text\"");
    fields.Any("cache_control");
    if (const json* memory = fields.Any("memory")) {
      JsonFields reference(*memory, fields.Place("memory"), status_);
      part.mutable_memory()->set_id(reference.Text("id").value_or(""));
      part.mutable_memory()->set_space(reference.Text("space").value_or(""));
      if (const auto score = reference.Number("score", -kMostScore, kMostScore)) {
        part.mutable_memory()->set_score(*score);
      }
    }
    if (auto text = fields.Text("text")) {
      part.set_text(*std::move(text));
    } else if (part.memory().id().empty()) {
      fields.Refuse("text", "is missing, and no memory id stands in for it");
    }
  }

  absl::Status& status_;
  v1::Chat& chat_;
};

}  // namespace

void ReadMessageFields(JsonFields& fields, absl::Status& status, v1::Chat& chat) {
  MessageReader(status, chat).ReadMessages(fields);
}

}  // namespace memshift
