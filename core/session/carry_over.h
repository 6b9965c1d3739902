// What a session can keep when its next transcript comes. The transcript is the truth.
#pragma once

#include <vector>

#include "core/session/session.h"

namespace memshift {

struct CarryRules {
  int most_tokens;       // that stay as they are
  bool repairs;          // whether history may be moved behind changed memories
  bool keeps_dropped;    // False if the whole transcript fits the budget.
  std::string repairer;  // as Session::repaired_by; rows that another has repaired cannot stay
};

// A token behind changed memories. Its KV was computed behind the old ones.
struct StaleToken {
  int32_t token;
  TokenPlace place;  // as it was
};

// Cuts `session.places` to those that hold for `next`, which becomes its transcript, and returns
// the later ones that can be repaired. `session.rows` is left as it was.
std::vector<StaleToken> CarryOver(const Transcript& next, const CarryRules& rules,
                                  Session& session);

// Makes the last answer's rows the end of the session's transcript, to be carried over like the
// rest.
void AppendAnswer(Session& session);

}  // namespace memshift
