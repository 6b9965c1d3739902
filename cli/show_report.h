#pragma once

#include "cli/terminal.h"
#include "eval/harness/summary.h"

namespace memshift {

inline absl::Status ShowReport(const absl::StatusOr<Report>& report, bool json,
                               std::string (*format)(const Report&)) {
  RETURN_IF_ERROR(report.status());
  Print(json ? report->dump(-1, ' ', false, Report::error_handler_t::replace) + "\n"
             : Harmless(format(*report)));
  return absl::OkStatus();
}

}  // namespace memshift
