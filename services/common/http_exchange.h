// One HTTP request and its response, as a route's handler sees them.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace memshift {

inline constexpr char kJsonType[] = "application/json";

// The request's head has been read, and none of its body. For the handler's thread alone.
class HttpExchange {
 public:
  virtual ~HttpExchange() = default;

  virtual const std::string& path() const = 0;                  // decoded, and without the query
  virtual std::string Header(std::string_view name) const = 0;  // empty if there is none
  // Call at most once, and only after all that the head can rule out.
  virtual absl::StatusOr<std::string> ReadBody() = 0;
  virtual bool HungUp() const = 0;

  virtual void SetHeader(std::string_view name, std::string_view value) = 0;
  // A handler calls one of these two, or fails.
  virtual void Reply(int status, std::string_view type, std::string_view body) = 0;
  virtual void BeginStream(int status, std::string_view type) = 0;
  // CANCELLED if the client has gone, or has stopped reading.
  virtual absl::Status Write(std::string_view bytes) = 0;
};

// A failure is sent as http_errors.h says. One that comes after BeginStream cuts the stream off.
using HttpHandler = std::function<absl::Status(HttpExchange&)>;

}  // namespace memshift
