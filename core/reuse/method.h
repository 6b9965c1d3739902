// A reuse method is a policy over the one forward pass: it picks the probes, and says how their
// residuals correct the other tokens.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/sequence.h"

namespace memshift {

// What a method works on. Reused tokens are counted through all the chunks, in order.
struct Repair {
  double ratio;
  int layers;
  std::span<const TokenId> prompt;
  std::vector<ReusedChunk>& chunks;
  // Runs a scouting pass, which fills each chunk's divergence and ranks.
  std::function<absl::Status()> scout;
  // Runs the question over the stored KV, which fills each chunk's attention.
  std::function<absl::Status()> attend;
  // For each reused token, whether the guard wants it computed on top of the ratio. Empty for none.
  std::vector<bool> needed;

  // Out.
  std::vector<int32_t> probes;  // the reused tokens to compute, rising
  std::vector<Regression> regressions;
};

struct Method {
  std::string_view name;
  absl::Status (*plan)(Repair& repair);
  double ratio = 0.1;  // unless a request names one
};

std::span<const Method> Methods();
const Method& DefaultMethod();
// Also takes "default". An unknown name is INVALID_ARGUMENT, with the names that exist.
// Null for "default", which is a request that names none, and so is guarded.
absl::StatusOr<const Method*> FindMethod(const std::string& name);

// ceil(ratio * tokens)
int ProbeCount(double ratio, int tokens);

}  // namespace memshift
