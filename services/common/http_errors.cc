#include "services/common/http_errors.h"

#include <httplib.h>

#include <nlohmann/json.hpp>

#include "base/secret.h"
#include "proto/limits.h"
#include "services/common/logging.h"
#include "services/common/overload.h"

namespace memshift {
namespace {

struct ErrorKind {
  int http_status;
  const char* type;
  const char* code;
};

ErrorKind KindOf(const absl::Status& status) {
  using enum absl::StatusCode;
  switch (status.code()) {
    case kInvalidArgument:
      return {400, "invalid_request_error", "invalid_value"};
    case kOutOfRange:
      return {400, "invalid_request_error", "context_length_exceeded"};
    case kUnauthenticated:
      return {401, "invalid_request_error", "invalid_api_key"};
    case kPermissionDenied:
      return {403, "invalid_request_error", "permission_denied"};
    case kAborted:
      return {409, "invalid_request_error", "aborted"};
    case kAlreadyExists:
      return {409, "invalid_request_error", "already_exists"};
    case kNotFound:
      return {404, "invalid_request_error", "not_found"};
    case kResourceExhausted:
      return {429, "rate_limit_error", "resource_exhausted"};
    case kCancelled:
    case kUnavailable:
      return {503, "server_error", "unavailable"};
    case kDeadlineExceeded:
      return {504, "server_error", "timeout"};
    default:
      return {500, "server_error", "internal_error"};
  }
}

// The library's own reader has no limit for chunked or compressed bodies, and takes one without a
// content type for a form of at most 8 KiB.
absl::StatusOr<std::string> ReadBoundedBody(const httplib::Request& request,
                                            const httplib::ContentReader& read) {
  if (request.is_multipart_form_data()) return InvalidArgument("the body must be JSON, not a form");
  std::string body;
  bool too_large = request.get_header_value<uint64_t>("Content-Length") > kMaxChatBytes;
  const bool whole = read([&](const char* data, size_t size) {
    too_large = too_large || body.size() + size > kMaxChatBytes;
    if (!too_large) body.append(data, size);
    return !too_large;
  });
  if (too_large) return OutOfRange("the body is over the limit of {} bytes", kMaxChatBytes);
  if (!whole) return InvalidArgument("the body was cut off");
  return body;
}

}  // namespace

int HttpStatus(const absl::Status& status) { return KindOf(status).http_status; }

std::string ErrorBody(const absl::Status& status) {
  using Json = nlohmann::ordered_json;
  const auto field = status.GetPayload(kFieldPayload);
  const Json error{{"message", Message(status)},
                   {"type", KindOf(status).type},
                   {"param", field ? Json(std::string(*field)) : Json()},
                   {"code", KindOf(status).code}};
  // A message may quote a name that was cut inside a character.
  return Json{{"error", error}}.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void SetError(const absl::Status& status, httplib::Response& response) {
  response.status = HttpStatus(status);
  if (const auto hint = RetryHint(status)) response.set_header(kRetryAfter, *hint);
  response.set_content(ErrorBody(status), "application/json");
}

absl::StatusOr<std::string> ReadBody(const httplib::Request& request,
                                     const httplib::ContentReader& read,
                                     httplib::Response& response) {
  auto body = ReadBoundedBody(request, read);
  if (!body.ok()) response.set_header("Connection", "close");  // Some of it may be unread.
  return body;
}

std::string BeginRequest(const httplib::Request& request, httplib::Response& response) {
  std::string id = UsableRequestId(request.get_header_value(kRequestIdHeader));
  if (id.empty()) id = NewSecret();
  response.set_header(kRequestIdHeader, id);
  return id;
}

}  // namespace memshift
