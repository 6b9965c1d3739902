#include "services/worker/engines/engine_http.h"

#include <curl/curl.h>

#include <optional>

#include "absl/strings/strip.h"
#include "base/status.h"

namespace memshift {

struct EngineCall::Transfer {
  Transfer() {
    static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
    multi = curl_multi_init();
    easy = curl_easy_init();
    MEMSHIFT_CHECK(kStarted == CURLE_OK && multi != nullptr && easy != nullptr);
  }

  ~Transfer() {
    curl_multi_remove_handle(multi, easy);
    curl_easy_cleanup(easy);
    curl_multi_cleanup(multi);
    curl_slist_free_all(headers);
  }

  static size_t OnBody(char* data, size_t /*unit*/, size_t size, void* received) {
    static_cast<std::string*>(received)->append(data, size);
    return size;
  }

  long Code() const {
    long code = 0;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  CURLM* multi;
  CURL* easy;
  curl_slist* headers = nullptr;
  std::string received;
  std::optional<CURLcode> result;
};

EngineCall::EngineCall(const EngineOptions& engine, const std::string& path,
                       const nlohmann::ordered_json& body, const Interrupt& interrupt)
    // OpenAI's clients take a URL that ends in /v1, so that is often the one at hand.
    : url_(std::string(absl::StripSuffix(absl::StripSuffix(engine.url, "/"), "/v1")) + path),
      interrupt_(interrupt),
      transfer_(std::make_unique<Transfer>()) {
  Transfer& transfer = *transfer_;
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(transfer.easy, option, value);
  };
  for (const char* header : {"Content-Type: application/json", "Expect:"}) {
    transfer.headers = curl_slist_append(transfer.headers, header);
  }
  set(CURLOPT_URL, url_.c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_PROXY, "");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, 5L);
  set(CURLOPT_HTTPHEADER, transfer.headers);
  set(CURLOPT_WRITEFUNCTION, &Transfer::OnBody);
  set(CURLOPT_WRITEDATA, &transfer.received);
  if (!body.is_null()) set(CURLOPT_COPYPOSTFIELDS, body.dump().c_str());
  if (!engine.api_key.empty()) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, engine.api_key.c_str());
  }
  curl_multi_add_handle(transfer.multi, transfer.easy);
}

EngineCall::~EngineCall() = default;

// Waits for more bytes, or for the end.
absl::Status EngineCall::Receive() {
  Transfer& transfer = *transfer_;
  for (const size_t had = transfer.received.size();;) {
    RETURN_IF_ERROR(interrupt_());
    int count = 0;
    curl_multi_perform(transfer.multi, &count);
    if (const CURLMsg* done = curl_multi_info_read(transfer.multi, &count)) {
      transfer.result = done->data.result;
    }
    if (transfer.result || transfer.received.size() > had) return absl::OkStatus();
    curl_multi_poll(transfer.multi, nullptr, 0, absl::ToInt64Milliseconds(kInterruptPeriod),
                    nullptr);
  }
}

absl::StatusOr<nlohmann::json> EngineCall::Reply() {
  while (!transfer_->result) RETURN_IF_ERROR(Receive());
  if (const CURLcode result = transfer_->result.value_or(CURLE_OK); result != CURLE_OK) {
    return Unavailable("no answer from the engine at {}: {}", url_, curl_easy_strerror(result));
  }
  return Parse(transfer_->received, transfer_->Code());
}

absl::StatusOr<nlohmann::json> EngineCall::NextEvent() {
  constexpr std::string_view kPrefix = "data: ";
  std::string& received = transfer_->received;
  while (true) {
    const size_t end = transfer_->Code() == 200 ? received.find('\n') : received.npos;
    if (end != received.npos) {
      const std::string line = received.substr(0, end);
      received.erase(0, end + 1);
      if (line.starts_with(kPrefix)) return Parse(line.substr(kPrefix.size()), 200);
    } else if (transfer_->result) {
      RETURN_IF_ERROR(Reply().status());
      return Unavailable("the engine at {} did not stream its answer", url_);
    } else {
      RETURN_IF_ERROR(Receive());
    }
  }
}

absl::StatusOr<nlohmann::json> EngineCall::Parse(std::string_view text, long code) const {
  nlohmann::json reply = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (code == 200 && reply.is_structured() && !reply.contains("error")) return reply;
  if (code == 200 && !reply.is_structured()) {
    return Unavailable("the answer of the engine at {} was cut off", url_);
  }
  const nlohmann::json error = reply.contains("error") ? reply["error"] : nlohmann::json();
  const std::string cause = (error.contains("message") ? error["message"] : error).dump();
  if (code == 400) return InvalidArgument("the engine refuses the request: {:.500}", cause);
  return Unavailable("the engine at {} fails with status {}: {:.500}", url_, code, cause);
}

}  // namespace memshift
