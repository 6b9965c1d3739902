#include "services/common/http_errors.h"

#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/cord.h"
#include "base/status.h"

namespace memshift {
namespace {

constexpr char kHttpStatusPayload[] = "memshift/http-status";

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

}  // namespace

absl::Status WithHttpStatus(absl::Status status, int http_status) {
  status.SetPayload(kHttpStatusPayload, absl::Cord(std::to_string(http_status)));
  return status;
}

int HttpStatus(const absl::Status& status) {
  const auto own = status.GetPayload(kHttpStatusPayload);
  return own ? std::stoi(std::string(*own)) : KindOf(status).http_status;
}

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

std::string AnthropicErrorBody(const absl::Status& status) {
  static const std::map<int, const char*> kTypes{
      {401, "authentication_error"}, {403, "permission_error"}, {404, "not_found_error"},
      {429, "rate_limit_error"},     {500, "api_error"},        {503, "overloaded_error"},
      {504, "timeout_error"}};
  using Json = nlohmann::ordered_json;
  const auto type = kTypes.find(HttpStatus(status));
  Json error{{"type", type == kTypes.end() ? "invalid_request_error" : type->second},
             {"message", Message(status)}};
  if (const auto code = status.GetPayload(kDetailPayload))
    error["details"]["error_code"] = std::string(*code);
  return Json{{"type", "error"}, {"error", error}}.dump(-1, ' ', false,
                                                        Json::error_handler_t::replace);
}

}  // namespace memshift
