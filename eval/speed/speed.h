// Times a running node from an HTTP client. docs/judge/speed.md gives the method.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "base/interrupt.h"
#include "services/node/node.h"

namespace memshift {

struct SpeedOptions {
  std::vector<int> prefill_tokens{1000, 4000};
  std::vector<int> note_counts{10, 40};
  int note_tokens = 90;
  int rounds = 5;                // after one that is not counted
  std::string method = "cover";  // The notes are filler, on which a guard's time would say nothing.
  std::optional<double> recompute;
};

absl::StatusOr<nlohmann::ordered_json> MeasureSpeed(const Node& node, const SpeedOptions& options,
                                                    const Interrupt& interrupt);

// The result of MeasureSpeed as a table.
std::string FormatSpeed(const nlohmann::ordered_json& result);

}  // namespace memshift
