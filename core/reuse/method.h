// A reuse method is a policy over the one forward pass: it picks each chunk's probes, and says how
// their residuals correct the other tokens.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/sequence.h"

namespace memshift {

// What a method works on.
struct Repair {
  double ratio;
  std::vector<ReusedChunk>& chunks;
  // Runs a scouting pass, which fills each chunk's divergence and ranks.
  std::function<absl::Status()> scout;

  // Out: for each chunk the tokens to compute, rising and counted from its start.
  std::vector<std::vector<int32_t>> probes;
};

struct Method {
  std::string_view name;
  absl::Status (*plan)(Repair& repair);
};

inline constexpr double kDefaultRatio = 0.1;

std::span<const Method> Methods();
const Method& DefaultMethod();
// An unknown name is INVALID_ARGUMENT, with the names that exist.
absl::StatusOr<const Method*> FindMethod(const std::string& name);

// ceil(ratio * tokens)
int ProbeCount(double ratio, int tokens);

}  // namespace memshift
