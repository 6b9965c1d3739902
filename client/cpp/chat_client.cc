#include "client/cpp/chat_client.h"

#include <curl/curl.h>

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

  // For libcurl, through which nothing may be thrown. Finish throws it instead.
  static size_t OnBytes(char* data, size_t /*unit*/, size_t size, EventReader* reader) try {
    reader->Push({data, size});
    return size;
  } catch (...) {
    reader->thrown_ = std::current_exception();
    return 0;
  }

  absl::StatusOr<ChatResult> Finish(long http_status) {
    if (thrown_) std::rethrow_exception(thrown_);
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
  std::exception_ptr thrown_;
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
    : target_(server.address), curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* const curl = curl_.get();
  const Credentials& credentials = server.credentials;
  const std::string url =
      (credentials.tls_ca.empty() ? "http://" : "https://") + target_ + "/v1/chat/completions";
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  if (!credentials.tls_ca.empty())
    curl_easy_setopt(curl, CURLOPT_CAINFO, credentials.tls_ca.c_str());
  if (!credentials.api_key.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, credentials.api_key.c_str());
  }
  curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, 10L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME,
                   static_cast<long>(absl::ToInt64Seconds(absl::Ceil(patience, absl::Seconds(1)))));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, &EventReader::OnBytes);
}

absl::StatusOr<ChatResult> ChatClient::Chat(
    json request, const std::function<void(const std::string&)>& on_text) {
  request["stream"] = true;
  request["stream_options"]["include_usage"] = true;
  std::string body;
  try {
    body = request.dump();
  } catch (const json::type_error&) {
    return InvalidArgument("the request's text is not UTF-8");
  }
  CURL* const curl = curl_.get();
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  EventReader reader(on_text);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reader);
  const CURLcode result = curl_easy_perform(curl);
  long http_status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &http_status);
  if (result != CURLE_OK && result != CURLE_WRITE_ERROR) {
    return Unavailable("no answer from a worker at {} ({})", target_, curl_easy_strerror(result));
  }
  try {
    return reader.Finish(http_status);
  } catch (const json::exception&) {
    return Unavailable("{} does not answer as a memshift worker does", target_);
  }
}

}  // namespace memshift
