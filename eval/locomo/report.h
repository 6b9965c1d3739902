#pragma once

#include "eval/harness/report_page.h"

namespace memshift {

// Of the result of EvaluateLocomo.
ReportPage LocomoPage(const Report& report);

}  // namespace memshift
