// Errors over HTTP, all with OpenAI's body.
#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace httplib {
class ContentReader;
struct Request;
struct Response;
}  // namespace httplib

namespace memshift {

// The payload of a status that names the request's field at fault.
inline constexpr char kFieldPayload[] = "memshift/field";

int HttpStatus(const absl::Status& status);
std::string ErrorBody(const absl::Status& status);
void SetError(const absl::Status& status, httplib::Response& response);

// After a failure, the connection is closed.
absl::StatusOr<std::string> ReadBody(const httplib::Request& request,
                                     const httplib::ContentReader& read,
                                     httplib::Response& response);

// The caller's request id or a new one, which the response will name.
std::string BeginRequest(const httplib::Request& request, httplib::Response& response);

}  // namespace memshift
