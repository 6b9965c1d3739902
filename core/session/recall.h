#pragma once

#include "core/session/cues.h"
#include "core/session/retention.h"

namespace memshift {

struct CueWeights {
  Cue cue;
  float word;
  float pair;
  float value;
};
extern const std::array<CueWeights, kCueCount> kCueWeights;

// The default rule. It ranks every word of the history, live or dropped, by what the next answer is
// likely to take from it, for each row that it costs.
Ranking RankForRecall(const Transcript& transcript, const Spelling& spell);

}  // namespace memshift
