#pragma once

#include <string>
#include <utility>

namespace memshift {

// The names of a request's id and of its W3C trace context, among HTTP's headers and gRPC's
// metadata.
inline constexpr char kRequestIdHeader[] = "x-request-id";
inline constexpr char kTraceParentHeader[] = "traceparent";

// While one lives, this thread's log lines carry the id, and its calls to other services both.
class RequestScope {
 public:
  explicit RequestScope(std::string id, std::string parent = trace_parent())
      : outer_(std::exchange(current_, {std::move(id), std::move(parent)})) {}
  RequestScope(const RequestScope&) = delete;
  ~RequestScope() { current_ = std::move(outer_); }

  // Either may be empty.
  static const std::string& id() { return current_.first; }
  static const std::string& trace_parent() { return current_.second; }

 private:
  static inline thread_local std::pair<std::string, std::string> current_;
  std::pair<std::string, std::string> outer_;
};

}  // namespace memshift
