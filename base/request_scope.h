#pragma once

#include <string>
#include <utility>

namespace memshift {

// The name of a request's id among HTTP's headers and gRPC's metadata.
inline constexpr char kRequestIdHeader[] = "x-request-id";

// While one lives, this thread's log lines and its calls to other services carry the id.
class RequestScope {
 public:
  explicit RequestScope(std::string id) : outer_(std::exchange(current_, std::move(id))) {}
  RequestScope(const RequestScope&) = delete;
  ~RequestScope() { current_ = std::move(outer_); }

  static const std::string& id() { return current_; }  // or empty

 private:
  static inline thread_local std::string current_;
  std::string outer_;
};

}  // namespace memshift
