// Errors over HTTP, all with OpenAI's body.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace memshift {

// The payload of a status that names the request's field at fault.
inline constexpr char kFieldPayload[] = "memshift/field";

// For the few refusals that HTTP has a status of its own for.
absl::Status WithHttpStatus(absl::Status status, int http_status);

int HttpStatus(const absl::Status& status);
std::string ErrorBody(const absl::Status& status);

}  // namespace memshift
