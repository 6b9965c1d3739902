// `memshift bench sessions`. docs/judge/answers.md gives the method.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "base/interrupt.h"
#include "services/node/scratch_node.h"

namespace memshift {

struct LongSessionOptions {
  int tokens = 7000;  // of the transcript, before the timed turns
  int budget = 1400;
  int answer_tokens = 100;
  int rounds = 3;
  std::string retention = "default";
};

absl::StatusOr<nlohmann::ordered_json> MeasureLongSession(ScratchNode& scratch,
                                                          const LongSessionOptions& options,
                                                          const Interrupt& interrupt);
std::string FormatLongSession(const nlohmann::ordered_json& result);

}  // namespace memshift
