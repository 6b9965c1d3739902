#include "core/hub/http.h"

#include <curl/curl.h>

#include <array>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "base/status.h"

namespace memshift::hub {
namespace {

constexpr long kMaxRedirects = 8;
constexpr long kConnectSeconds = 20;
constexpr int kMostRetries = 5;
constexpr int kLongestPauseSeconds = 300;  // The hub counts requests in windows this long.

class Request {
 public:
  Request(std::string url, const Settings& settings) : url_(std::move(url)) {
    Set(CURLOPT_URL, url_.c_str());
    Set(CURLOPT_USERAGENT, "memshift");
    Set(CURLOPT_NOSIGNAL, 1L);
    Set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    Set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    Set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(settings.stall_limit.count()));
    Set(CURLOPT_ERRORBUFFER, error_.data());
    // Unlike the curl program, the library does not read these.
    for (const char* name : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
      const char* bundle = std::getenv(name);
      if (bundle != nullptr && *bundle != '\0') Set(CURLOPT_CAINFO, bundle);
    }
    if (!settings.token.empty()) {
      Set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      Set(CURLOPT_XOAUTH2_BEARER, settings.token.c_str());
    }
  }

  absl::StatusOr<HttpResponse> Head() {
    Set(CURLOPT_NOBODY, 1L);
    return Perform();
  }

  absl::StatusOr<HttpResponse> Get(uint64_t offset, const BodySink& sink) {
    offset_ = offset;
    sink_ = &sink;
    if (offset > 0) Set(CURLOPT_RANGE, fmt::format("{}-", offset).c_str());
    Set(CURLOPT_FOLLOWLOCATION, 1L);
    Set(CURLOPT_MAXREDIRS, kMaxRedirects);
    Set(CURLOPT_WRITEFUNCTION, &OnBody);
    Set(CURLOPT_WRITEDATA, this);
    return Perform();
  }

 private:
  static CURL* NewHandle() {
    static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
    return kStarted == CURLE_OK ? curl_easy_init() : nullptr;
  }

  template <typename T>
  void Set(CURLoption option, T value) {
    curl_easy_setopt(handle_.get(), option, value);
  }

  int Code() const {
    long code = 0;
    curl_easy_getinfo(handle_.get(), CURLINFO_RESPONSE_CODE, &code);
    return code;
  }

  absl::StatusOr<HttpResponse> Perform() {
    const CURLcode result = curl_easy_perform(handle_.get());
    RETURN_IF_ERROR(sink_status_);
    if (result != CURLE_OK) {
      return Unavailable("cannot fetch {}: {}", url_,
                         error_[0] != '\0' ? error_.data() : curl_easy_strerror(result));
    }
    HttpResponse response{Code()};
    for (curl_header* at = nullptr;
         (at = curl_easy_nextheader(handle_.get(), CURLH_HEADER, -1, at));)
      response.headers[absl::AsciiStrToLower(at->name)] = at->value;
    return response;
  }

  static size_t OnBody(char* data, size_t /*unit*/, size_t size, void* context) {
    Request& request = *static_cast<Request*>(context);
    const int code = request.Code();
    if (code != 200 && code != 206) return size;
    const uint64_t start = code == 206 ? request.offset_ : 0;
    request.sink_status_ = (*request.sink_)(start + request.received_, {data, size});
    request.received_ += size;
    return request.sink_status_.ok() ? size : 0;
  }

  std::string url_;
  std::array<char, CURL_ERROR_SIZE> error_{};
  const BodySink* sink_ = nullptr;
  absl::Status sink_status_;
  uint64_t offset_ = 0;
  uint64_t received_ = 0;
  std::unique_ptr<CURL, void (*)(CURL*)> handle_{NewHandle(), curl_easy_cleanup};
};

// Asks again while the server is busy or failing, after the pause that it names or else a growing
// one.
absl::StatusOr<HttpResponse> WithRetries(const std::function<absl::StatusOr<HttpResponse>()>& ask) {
  for (int retries = 0;; ++retries) {
    ASSIGN_OR_RETURN(HttpResponse response, ask());
    if ((response.code != 429 && response.code / 100 != 5) || retries == kMostRetries)
      return response;
    int seconds = 0;
    if (!absl::SimpleAtoi(response.Header("retry-after"), &seconds)) seconds = 1 << retries;
    if (seconds > kLongestPauseSeconds) return response;
    absl::SleepFor(absl::Seconds(seconds));
  }
}

}  // namespace

std::string HttpResponse::Header(const std::string& name) const {
  const auto header = headers.find(name);
  return header == headers.end() ? "" : header->second;
}

absl::StatusOr<HttpResponse> HttpHead(std::string url, const Settings& settings) {
  const std::string origin = url.substr(0, url.find('/', url.find("//") + 2));
  for (int hop = 0; hop < kMaxRedirects; ++hop) {
    ASSIGN_OR_RETURN(HttpResponse response,
                     WithRetries([&] { return Request(url, settings).Head(); }));
    const std::string location = response.Header("location");
    if (response.code / 100 != 3 || !location.starts_with('/') || location.starts_with("//")) {
      return response;
    }
    url = origin + location;
  }
  return Unavailable("cannot fetch {}: too many redirects", url);
}

absl::StatusOr<HttpResponse> HttpGet(const std::string& url, const Settings& settings,
                                     uint64_t offset, const BodySink& sink) {
  return WithRetries([&] { return Request(url, settings).Get(offset, sink); });
}

}  // namespace memshift::hub
