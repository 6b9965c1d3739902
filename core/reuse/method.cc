#include "core/reuse/method.h"

#include <algorithm>
#include <cmath>

#include "fmt/format.h"

namespace memshift {
namespace {

// Probes stand at the middles of b equal stretches of a note, and
//   row[j] = stored[j] + mean over the probes of (fresh - stored).
// The most divergent tokens would be a biased sample, and finding them costs a full layer.
absl::Status PlanShift(Repair& repair) {
  for (ReusedChunk& reuse : repair.chunks) {
    const int64_t tokens = reuse.chunk->tokens();
    const int count = ProbeCount(repair.ratio, tokens);
    std::vector<int32_t>& probes = repair.probes.emplace_back();
    for (int i = 0; i < count; ++i) probes.push_back((2 * i + 1) * tokens / (2 * count));
    reuse.samples = {probes, probes};
  }
  return absl::OkStatus();
}

// AgentKVShift (arXiv 2607.21604). For each side, with d[j] = |fresh - stored| at layer 1:
//   S      = the b tokens of largest d; both sides' S are computed
//   row[j] = stored[j] + min(d[j], 1) * mean over S of (fresh - stored)
// The paper leaves open whether the mean is taken before RoPE. Here it is: after RoPE, the fast
// dimensions of different positions cancel.
absl::Status PlanAgentKvShift(Repair& repair) {
  RETURN_IF_ERROR(repair.scout());
  for (ReusedChunk& reuse : repair.chunks) {
    const int count = ProbeCount(repair.ratio, reuse.chunk->tokens());
    std::vector<int32_t>& probes = repair.probes.emplace_back();
    for (int token = 0; token < reuse.chunk->tokens(); ++token) {
      for (int side = 0; side < kSides; ++side) {
        if (reuse.ranks[side][token] < count) reuse.samples[side].push_back(token);
        reuse.weights.push_back(std::min(reuse.divergence[side][token], 1.0F));
      }
      if (std::min(reuse.ranks[kKey][token], reuse.ranks[kValue][token]) < count) {
        probes.push_back(token);
      }
    }
  }
  return absl::OkStatus();
}

constexpr Method kMethods[] = {{"shift", PlanShift}, {"agentkvshift", PlanAgentKvShift}};

}  // namespace

std::span<const Method> Methods() { return kMethods; }

const Method& DefaultMethod() { return kMethods[0]; }

absl::StatusOr<const Method*> FindMethod(const std::string& name) {
  std::vector<std::string_view> names;
  for (const Method& method : kMethods) {
    if (method.name == name) return &method;
    names.push_back(method.name);
  }
  return InvalidArgument("unknown method \"{:.64}\": use one of {}", name, fmt::join(names, ", "));
}

int ProbeCount(double ratio, int tokens) {
  // 0.1 * 30 is a little over 3 in binary.
  return std::ceil(ratio * tokens * (1 - 1e-12));
}

}  // namespace memshift
