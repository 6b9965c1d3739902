#include "services/common/tracing.h"

#include <curl/curl.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/mutex.h"
#include "base/secret.h"

namespace memshift {
namespace {

constexpr size_t kMostWaitingSpans = 8192;
constexpr int64_t kExportTimeoutMs = 2000;
constexpr int kOtlpInternal = 1;
constexpr int kOtlpError = 2;

// "00-TRACE-SPAN-FLAGS"
constexpr std::string_view kTraceParentShape =
    "00-xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx-xxxxxxxxxxxxxxxx-xx";
std::string TraceIdOf(const std::string& parent) { return parent.substr(3, 32); }
std::string SpanIdOf(const std::string& parent) { return parent.substr(36, 16); }
bool IsSampled(const std::string& parent) {
  return std::stoi(parent.substr(53), nullptr, 16) % 2 == 1;
}

struct WaitingSpans {
  std::atomic<bool> is_on = false;
  Mutex mutex;
  std::map<std::string, nlohmann::json> by_role GUARDED_BY(mutex);
};

WaitingSpans& Waiting() {
  static auto* const waiting = new WaitingSpans;
  return *waiting;
}

nlohmann::json Attribute(const std::string& name, const char* type, const std::string& value) {
  return {{"key", name}, {"value", {{type, value}}}};
}

CURLcode PostJson(const std::string& url, const std::string& body) {
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);
  const curl_write_callback discard = [](char*, size_t, size_t bytes, void*) { return bytes; };
  curl_easy_setopt(curl.get(), CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl.get(), CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl.get(), CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, discard);
  curl_easy_setopt(curl.get(), CURLOPT_TIMEOUT_MS, kExportTimeoutMs);
  curl_easy_setopt(curl.get(), CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");
  return curl_easy_perform(curl.get());
}

}  // namespace

std::string UsableTraceParent(const std::string& header) {
  const auto fits = [](char byte, char shape) {
    return shape == 'x' ? std::string_view("0123456789abcdef").find(byte) != std::string::npos
                        : byte == shape;
  };
  const auto is_set = [](const std::string& id) { return id.find_first_not_of('0') != id.npos; };
  const bool is_usable = std::ranges::equal(header, kTraceParentShape, fits) &&
                         is_set(TraceIdOf(header)) && is_set(SpanIdOf(header));
  return is_usable ? header : "";
}

TraceExporter::TraceExporter(const std::string& endpoint)
    : url_(std::string(absl::StripSuffix(endpoint, "/")) + "/v1/traces") {
  Waiting().is_on = true;
  sender_.emplace(absl::Seconds(1), [this] { Send(); });
}

TraceExporter::~TraceExporter() {
  Waiting().is_on = false;
  sender_.reset();
  Send();
}

void TraceExporter::Send() {
  WaitingSpans& waiting = Waiting();
  waiting.mutex.Lock();
  auto by_role = std::exchange(waiting.by_role, {});
  waiting.mutex.Unlock();
  if (by_role.empty()) return;
  nlohmann::json body;
  for (auto& [role, spans] : by_role) {
    nlohmann::json& resource = body["resourceSpans"].emplace_back();
    resource["resource"]["attributes"].push_back(
        Attribute("service.name", "stringValue", "memshift-" + role));
    resource["scopeSpans"].push_back(
        {{"scope", {{"name", "memshift"}}}, {"spans", std::move(spans)}});
  }
  const CURLcode code = PostJson(url_, body.dump());
  if (!std::exchange(is_failing_, code != CURLE_OK) && is_failing_)
    spdlog::warn("traces are being lost: {}", curl_easy_strerror(code));
}

Span::Span(const char* role, std::string_view name) : role_(role) {
  if (!Waiting().is_on || RequestScope::id().empty()) return;
  parent_ = RequestScope::trace_parent();
  if (!parent_.empty() && !IsSampled(parent_)) return;
  name_ = name;
  start_ = absl::Now();
  scope_.emplace(RequestScope::id(),
                 fmt::format("00-{}-{:.16}-01", parent_.empty() ? NewSecret() : TraceIdOf(parent_),
                             NewSecret()));
}

void Span::SetCount(const char* name, int64_t count) {
  if (scope_) counts_[name] = count;
}

Span::~Span() {
  if (!scope_) return;
  const std::string& own = RequestScope::trace_parent();
  nlohmann::json span{{"traceId", TraceIdOf(own)},
                      {"spanId", SpanIdOf(own)},
                      {"name", name_},
                      {"kind", kOtlpInternal},
                      {"startTimeUnixNano", std::to_string(absl::ToUnixNanos(start_))},
                      {"endTimeUnixNano", std::to_string(absl::ToUnixNanos(absl::Now()))}};
  if (!parent_.empty()) span["parentSpanId"] = SpanIdOf(parent_);
  for (const auto& [name, count] : counts_)
    span["attributes"].push_back(Attribute(name, "intValue", std::to_string(count)));
  if (code_ != absl::StatusCode::kOk)
    span["status"] = {{"code", kOtlpError}, {"message", absl::StatusCodeToString(code_)}};
  WaitingSpans& waiting = Waiting();
  const MutexLock lock(waiting.mutex);
  nlohmann::json& spans = waiting.by_role[role_];
  if (spans.size() < kMostWaitingSpans) spans.push_back(std::move(span));
}

}  // namespace memshift
