#pragma once

#include <nlohmann/json.hpp>

#include "client/cpp/endpoint.h"
#include "eval/speed/load_plan.h"

namespace memshift {

// Makes the plan's calls, and returns their rate, percentiles and errors by code.
absl::StatusOr<nlohmann::ordered_json> MeasureLoad(const LoadPlan& plan, const Endpoint& server);

std::string FormatLoad(const nlohmann::ordered_json& results);

}  // namespace memshift
