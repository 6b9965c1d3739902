// The result of EvaluateLocomo, for people.
#pragma once

#include <string>

#include "bench/quality/summary.h"

namespace memshift {

std::string FormatLocomo(const Report& report);
// KL against cost, as SVG.
std::string PlotLocomo(const Report& report);
// A page of HTML that needs no other file.
std::string LocomoPage(const Report& report);

}  // namespace memshift
