#include "core/reuse/method.h"

#include <cmath>

#include "core/reuse/policies.h"
#include "fmt/ranges.h"

namespace memshift {
namespace {

// The default needs no pass of its own, and spends on probes what others spend on theirs.
constexpr Method kMethods[] = {
    {"cover", PlanCover, 0.12},
    {"mix", PlanMix},
    {"fit", PlanFit},
    {"shift", PlanShift},
    {"agentkvshift", PlanAgentKvShift},
    {"prophetkv", PlanProphetKv},
    {"cacheblend", PlanCacheBlend},
    {"epic", PlanEpic},
    {"naive", PlanNaive},
};

}  // namespace

std::span<const Method> Methods() { return kMethods; }

const Method& DefaultMethod() { return kMethods[0]; }

absl::StatusOr<const Method*> FindMethod(const std::string& name) {
  if (name == "default") return nullptr;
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
