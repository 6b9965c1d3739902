#pragma once

#include <google/protobuf/util/json_util.h>

#include "cli/terminal.h"
#include "eval/harness/summary.h"
#include "proto/json_print.h"

namespace memshift {

inline absl::Status ShowReport(const absl::StatusOr<Report>& report, bool json,
                               std::string (*format)(const Report&)) {
  RETURN_IF_ERROR(report.status());
  Print(json ? report->dump(-1, ' ', false, Report::error_handler_t::replace) + "\n"
             : Harmless(format(*report)));
  return absl::OkStatus();
}

inline absl::Status PrintJson(const google::protobuf::Message& message) {
  std::string text;
  if (!MessageToJsonString(message, &text, PlainJsonOptions()).ok())
    return Internal("cannot print as JSON");
  Print(text + "\n");
  return absl::OkStatus();
}

}  // namespace memshift
