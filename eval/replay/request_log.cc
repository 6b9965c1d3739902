#include "eval/replay/request_log.h"

#include <algorithm>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/line_reader.h"
#include "base/status.h"
#include "client/cpp/memory_client.h"
#include "eval/harness/json_place.h"

namespace memshift {
namespace {

constexpr std::string_view kLoggedRoles[] = {"system", "developer", "user", "assistant", "tool"};

std::string TextOr(const JsonPlace& object, const std::string& name) {
  return object.Has(name) ? object[name].Text() : "";
}

class RequestReader {
 public:
  explicit RequestReader(const NoteLookup& find_note) : find_note_(find_note) {}

  LoggedRequest Read(const JsonPlace& record, std::string place) {
    for (const char* wrapper : {"body", "request"}) {
      if (!record.Has("messages") && record.Has(wrapper)) return Read(record[wrapper], place);
    }
    request_ = {.place = std::move(place), .user = TextOr(record, "user")};
    const JsonPlace messages = record[record.Has("traj") ? "traj" : "messages"];
    for (const JsonPlace& message : messages.Items()) ReadMessage(message);
    if (request_.messages.empty()) messages.Refuse("is empty");
    if (record.Has("task_id")) {
      const JsonPlace::Json& task = record["task_id"].value();
      request_.task =
          task.is_number() ? fmt::format("{}", task.get<double>()) : record["task_id"].Text();
    }
    if (record.Has("tools")) {
      for (const JsonPlace& tool : record["tools"].Items())
        request_.tools.push_back(tool.value().dump());
    }
    for (const char* name : {"max_tokens", "max_completion_tokens"}) {
      if (!record.Has(name)) continue;
      const JsonPlace::Json& limit = record[name].value();
      if (!limit.is_number() || limit < 1) record[name].Refuse("must be a number from 1");
      request_.max_tokens = std::min<double>(limit.get<double>(), INT32_MAX);
    }
    return std::move(request_);
  }

 private:
  void ReadMessage(const JsonPlace& given) {
    const std::string role = absl::AsciiStrToLower(given["role"].Text());
    if (std::ranges::count(kLoggedRoles, role) == 0) {
      given["role"].Refuse("must be system, developer, user, assistant or tool");
    }
    ChatMessage message{.role = role == "developer" ? "system" : role,
                        .tool_call_id = TextOr(given, "tool_call_id")};
    if (given.Has("content") && given["content"].value().is_array()) {
      for (const JsonPlace& part : given["content"].Items()) {
        ChatPart read = ReadPart(part);
        if (read.memory < 0 && !message.parts.empty() && message.parts.back().memory < 0) {
          AppendPlainPart(read.text, message.parts.back().text);
        } else {
          message.parts.push_back(std::move(read));
        }
      }
    } else {
      message.parts.push_back({TextOr(given, "content")});
    }
    if (given.Has("tool_calls")) {
      for (const JsonPlace& call : given["tool_calls"].Items()) {
        const JsonPlace::Json& arguments = call["function"]["arguments"].value();
        message.tool_calls.push_back(
            {TextOr(call, "id"), call["function"]["name"].Text(),
             arguments.is_string() ? arguments.get<std::string>() : arguments.dump()});
      }
    }
    request_.messages.push_back(std::move(message));
  }

  ChatPart ReadPart(const JsonPlace& part) {
    if (part.Has("type") && part["type"].Text() != "text") part["type"].Refuse("must be \"text\"");
    if (!part.Has("memory")) return {part["text"].Text()};
    const JsonPlace memory = part["memory"];
    if (!TextOr(part, "text").empty() || !memory.Has("id"))
      return {part["text"].Text(), memories_++};
    auto text = find_note_(request_.user, TextOr(memory, "space"), memory["id"].Text());
    if (!text.ok()) memory.Refuse("cannot be read: " + Message(text.status()));
    return {*std::move(text), memories_++};
  }

  const NoteLookup& find_note_;
  LoggedRequest request_;
  int memories_ = 0;
};

absl::StatusOr<std::vector<LoggedRequest>> ReadDocument(const std::string& text, size_t limit,
                                                        RequestReader& reader) try {
  const JsonPlace::Json document = JsonPlace::Parse(text);
  const JsonPlace top(document);
  std::vector<LoggedRequest> requests;
  for (const JsonPlace& record : document.is_array() ? top.Items() : std::vector{top}) {
    if (requests.size() == limit) break;
    requests.push_back(reader.Read(record, fmt::format("[{}]", requests.size())));
  }
  return requests;
} catch (const JsonPlace::Fault& fault) {
  return InvalidArgument("{}", fault.what());
}

}  // namespace

absl::StatusOr<std::vector<LoggedRequest>> ReadRequestLog(std::FILE* file, size_t limit,
                                                          const NoteLookup& find_note) {
  std::vector<LoggedRequest> requests;
  RequestReader reader(find_note);
  LineReader lines(file, SIZE_MAX);
  std::string document;  // all of a file that is not JSON Lines
  while (requests.size() < limit) {
    ASSIGN_OR_RETURN(const auto line, lines.Next());
    if (!line) break;
    const absl::string_view text = absl::StripAsciiWhitespace(line->text);
    if (!document.empty()) {
      document += '\n' + line->text;
    } else if (requests.empty() && (text == "{" || absl::StartsWith(text, "["))) {
      document = std::string(line->number - 1, '\n') + line->text;
    } else if (!text.empty()) {
      const std::string place = fmt::format("line {}", line->number);
      try {
        requests.push_back(reader.Read(JsonPlace(JsonPlace::Parse(line->text)), place));
      } catch (const JsonPlace::Fault& fault) {
        return InvalidArgument("{}: {}", place,
                               absl::StrReplaceAll(fault.what(), {{"at line 1, ", "at "}}));
      }
    }
  }
  if (!document.empty()) {
    ASSIGN_OR_RETURN(requests, ReadDocument(document, limit, reader));
  }
  if (requests.empty()) return InvalidArgument("it holds no request");
  return requests;
}

absl::StatusOr<std::vector<LoggedRequest>> ReadRequestFile(const std::string& path,
                                                           const std::string& server,
                                                           std::optional<int> limit) {
  ASSIGN_OR_RETURN(const File file, OpenFile(path));
  std::optional<MemoryClient> store;
  if (!server.empty()) store.emplace(server);
  const auto find_note = [&](const std::string& user, const std::string& space,
                             const std::string& id) -> absl::StatusOr<std::string> {
    if (!store) return InvalidArgument("it has an id and no text, so give its store with --server");
    ASSIGN_OR_RETURN(const v1::Memory note,
                     store->Get(space.empty() ? UserOwner(user) : SpaceOwner(space), id));
    return note.text();
  };
  auto requests = ReadRequestLog(file.get(), limit.value_or(INT32_MAX), find_note);
  RETURN_IF_ERROR(Annotate(requests.status(), path));
  return requests;
}

std::vector<std::string> FindToolCalls(std::string_view answer) {
  std::vector<std::string> calls;
  std::istringstream stream{std::string(answer)};
  for (size_t at = answer.find('{'); at != std::string_view::npos; at = answer.find('{', at + 1)) {
    nlohmann::json object;
    try {
      stream.clear();
      stream.seekg(at) >> object;
    } catch (const nlohmann::json::exception&) {
      continue;
    }
    if (object.contains("name") &&
        (object.contains("arguments") || object.contains("parameters"))) {
      calls.push_back(object.dump());
      at = static_cast<size_t>(stream.tellg()) - 1;
    }
  }
  return calls;
}

}  // namespace memshift
