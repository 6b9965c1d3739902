// The methods whose probes are spread evenly over each note. The most divergent tokens would be a
// biased sample, and finding them costs a full layer.
#include "core/reuse/policies.h"

namespace memshift {
namespace {

// With c the cosine, and s = 1 within a note: c^2 + 0.3 s + 0.5 s c.
constexpr FitKernel kFitKernel{.alike = 1, .note = 0.3F, .note_alike = 0.5F, .ridge = 0.3F};

// Probes stand at the middles of b equal stretches of a note. Returns each note's, from its start.
std::vector<std::vector<int32_t>> AddEvenProbes(double ratio, Repair& repair) {
  std::vector<std::vector<int32_t>> by_note;
  int first = 0;
  for (const ReusedChunk& reuse : repair.chunks) {
    const int64_t tokens = reuse.chunk->tokens();
    const int count = ProbeCount(ratio, tokens);
    std::vector<int32_t>& probes = by_note.emplace_back();
    for (int i = 0; i < count; ++i) {
      repair.probes.push_back(first + probes.emplace_back((2 * i + 1) * tokens / (2 * count)));
    }
    first += tokens;
  }
  return by_note;
}

}  // namespace

// row[j] = stored[j] + mean over the note's probes of (fresh - stored)
absl::Status PlanShift(Repair& repair) {
  const auto probes = AddEvenProbes(repair.ratio, repair);
  for (size_t i = 0; i < probes.size(); ++i) repair.chunks[i].samples = {probes[i], probes[i]};
  return absl::OkStatus();
}

// Each token's residual is predicted from all probes, by a new regression in each layer.
absl::Status PlanFit(Repair& repair) {
  AddEvenProbes(repair.ratio, repair);
  Regress(kFitKernel, FitGroup::kEachLayer, repair);
  return absl::OkStatus();
}

// As `fit`, with half of the probes on the tokens that the question attends to most.
absl::Status PlanMix(Repair& repair) {
  AddEvenProbes(repair.ratio / 2, repair);
  RETURN_IF_ERROR(AddMostAttended(repair));
  Regress(kFitKernel, FitGroup::kEachLayer, repair);
  return absl::OkStatus();
}

}  // namespace memshift
