#include "client/cpp/chat_client.h"

#include <httplib.h>

#include "absl/time/clock.h"
#include "base/status.h"

namespace memshift {
namespace {

using nlohmann::json;

absl::Status ErrorOf(const json& error) {
  const std::string code = error.at("code");
  const ErrorMaker make = code == "invalid_value"             ? InvalidArgument
                          : code == "context_length_exceeded" ? OutOfRange
                          : code == "not_found"               ? NotFound
                          : code == "resource_exhausted"      ? ResourceExhausted
                          : code == "unavailable"             ? Unavailable
                          : code == "invalid_api_key"         ? Unauthenticated
                          : code == "timeout"                 ? DeadlineExceeded
                                                              : Internal;
  return make("{}", error.at("message").get<std::string>());
}

// Collects a reply from its server-sent events. Throws json::exception at one of another shape.
class EventReader {
 public:
  explicit EventReader(const std::function<void(const std::string&)>& on_text)
      : on_text_(on_text) {}

  void Push(std::string_view bytes) {
    constexpr std::string_view kPrefix = "data: ";
    pending_ += bytes;
    size_t start = 0;
    for (size_t end = 0; (end = pending_.find("\n\n", start)) != pending_.npos; start = end + 2) {
      const std::string_view event = std::string_view(pending_).substr(start, end - start);
      if (event.starts_with(kPrefix) && event != "data: [DONE]") {
        Take(json::parse(event.substr(kPrefix.size())));
      }
    }
    pending_.erase(0, start);
  }

  absl::StatusOr<ChatResult> Finish(int http_status) {
    if (http_status != 200) return ErrorOf(json::parse(pending_).at("error"));
    RETURN_IF_ERROR(status_);
    if (result_.finish_reason.empty()) return Unavailable("the answer was cut off");
    result_.total_time = absl::Now() - start_;
    return std::move(result_);
  }

 private:
  void Take(const json& event) {
    if (std::exchange(first_, false)) result_.first_token_time = absl::Now() - start_;
    if (event.contains("error")) {
      status_ = ErrorOf(event["error"]);
      return;
    }
    result_.usage = event.value("usage", result_.usage);
    result_.report = event.value("memshift", result_.report);
    for (const json& choice : event.at("choices")) {
      if (choice.at("finish_reason").is_string()) result_.finish_reason = choice["finish_reason"];
      const std::string text = choice.at("delta").value("content", "");
      for (const json& call : choice.at("delta").value("tool_calls", json::array())) {
        result_.calls.push_back(call.at("function"));
      }
      result_.text += text;
      if (!text.empty()) on_text_(text);
    }
  }

  const std::function<void(const std::string&)>& on_text_;
  const absl::Time start_ = absl::Now();
  std::string pending_;
  bool first_ = true;
  absl::Status status_;
  ChatResult result_;
};

}  // namespace

json TextPart(const std::string& text) { return {{"type", "text"}, {"text", text}}; }

json MemoryPart(const std::string& text) {
  return {{"type", "text"}, {"text", text}, {"memory", json::object()}};
}

json StoredMemoryPart(const std::string& id) {
  return {{"type", "text"}, {"memory", {{"id", id}}}};
}

int TokensComputedAgain(const json& report) {
  int tokens = 0;
  for (const json& step : report.value("/guard/steps"_json_pointer, json::array())) {
    if (step["reason"] != "unclear_choice") tokens += step.value("tokens", 0);
  }
  return tokens;
}

ChatClient::ChatClient(const Endpoint& server, absl::Duration patience)
    : target_(server.address),
      http_(std::make_unique<httplib::Client>(
          (server.credentials.tls_ca.empty() ? "http://" : "https://") + target_)) {
  if (!server.credentials.tls_ca.empty()) http_->set_ca_cert_path(server.credentials.tls_ca);
  if (!server.credentials.api_key.empty()) http_->set_bearer_token_auth(server.credentials.api_key);
  http_->set_keep_alive(true);
  http_->set_tcp_nodelay(true);
  http_->set_connection_timeout(10);
  http_->set_read_timeout(absl::ToChronoMilliseconds(patience));
}

ChatClient::~ChatClient() = default;

absl::StatusOr<ChatResult> ChatClient::Chat(
    json request, const std::function<void(const std::string&)>& on_text) {
  request["stream"] = true;
  request["stream_options"]["include_usage"] = true;
  httplib::Request post;
  post.method = "POST";
  post.path = "/v1/chat/completions";
  post.set_header("Content-Type", "application/json");
  try {
    post.body = request.dump();
  } catch (const json::type_error&) {
    return InvalidArgument("the request's text is not UTF-8");
  }
  EventReader reader(on_text);
  post.content_receiver = [&](const char* data, size_t size, uint64_t, uint64_t) {
    reader.Push({data, size});
    return true;
  };
  try {
    const httplib::Result response = http_->send(post);
    if (response) return reader.Finish(response->status);
    return Unavailable("no answer from a worker at {} ({})", target_, to_string(response.error()));
  } catch (const json::exception&) {
    http_->stop();
    return Unavailable("{} does not answer as a memshift worker does", target_);
  }
}

}  // namespace memshift
