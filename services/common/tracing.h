// OpenTelemetry traces, sent as OTLP's JSON over HTTP. A span takes no text but our own names.
// opentelemetry-cpp's packages need a newer Protobuf and Abseil than Debian's gRPC is built on.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/request_scope.h"
#include "base/ticker.h"

namespace memshift {

// A caller's W3C traceparent, or empty if it is none.
std::string UsableTraceParent(const std::string& header);

// Spans are recorded while one lives, and sent each second. A process has at most one. Those that
// a collector does not take are lost.
class TraceExporter {
 public:
  // `endpoint` is a collector's base URL.
  explicit TraceExporter(const std::string& endpoint);
  ~TraceExporter();

 private:
  void Send();

  const std::string url_;
  bool is_failing_ = false;
  std::optional<Ticker> sender_;
};

// The parent of this thread's later spans and calls, while it lives. Outside a request, and within
// one that its caller does not sample, it does nothing.
class Span {
 public:
  Span(const char* role, std::string_view name);
  Span(const Span&) = delete;
  ~Span();

  void SetCount(const char* name, int64_t count);
  // Only its code is kept, since a message may quote a request.
  void SetStatus(const absl::Status& status) { code_ = status.code(); }

 private:
  const char* const role_;
  std::string name_;
  std::string parent_;
  absl::Time start_;
  std::map<std::string, int64_t> counts_;
  absl::StatusCode code_ = absl::StatusCode::kOk;
  std::optional<RequestScope> scope_;
};

}  // namespace memshift
