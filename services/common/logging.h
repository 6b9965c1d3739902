#pragma once

#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "base/request_scope.h"

namespace memshift {

// Sends all logs, the libraries' too, to stderr. `format` is "text" or "json".
absl::Status StartLogging(const std::string& level, const std::string& format);

// A caller's request id, or empty if it is not fit for a header and a log.
std::string UsableRequestId(std::string id);

// One line for a finished request: at the level info in JSON, and else at debug.
void LogRequest(std::string_view method, const absl::Status& status, absl::Duration time);

}  // namespace memshift
