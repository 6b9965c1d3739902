// Errors over HTTP. They have OpenAI's body, but on Anthropic's routes.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace memshift {

// The payload of a status that names the request's field at fault.
inline constexpr char kFieldPayload[] = "memshift/field";
// One with a code for Anthropic's `details`.
inline constexpr char kDetailPayload[] = "memshift/detail";

// For the few refusals that HTTP has a status of its own for.
absl::Status WithHttpStatus(absl::Status status, int http_status);

int HttpStatus(const absl::Status& status);
std::string ErrorBody(const absl::Status& status);

inline constexpr char kAnthropicPath[] = "/v1/messages";
std::string AnthropicErrorBody(const absl::Status& status);

}  // namespace memshift
