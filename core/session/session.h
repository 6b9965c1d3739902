// What a session keeps from turn to turn. It is all derived from the transcript, so losing it
// costs a rebuild and nothing else.
#pragma once

#include <cmath>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/kv/prefix_cache.h"
#include "core/reuse/prefill.h"
#include "core/session/transcript.h"

namespace memshift {

struct Page;

struct SessionName {
  std::string tenant;
  std::string user;
  std::string id;

  friend auto operator<=>(const SessionName&, const SessionName&) = default;
};

// One entry of the slot map.
struct TokenPlace {
  static constexpr int32_t kDead = -1;

  bool live() const { return slot != kDead; }
  bool is_between_positions() const { return position != std::floor(position); }

  int32_t slot = kDead;
  // The token's index, until memories change or the context is used up. Only a dead token's can be
  // a fraction.
  double position = 0;
  float attention = 0;  // paid to it so far, if the rule watches that
  int32_t page_offset = 0;
  std::shared_ptr<const Page> page;  // with a copy of its KV, if the rule has a second tier
  bool stale = false;                // Its KV is a stored chunk's, corrected.
};

// IntentKV's query memory, as it was after the first `tokens`.
struct QueryMemory {
  int tokens;
  std::vector<float> rows;  // [layers, query heads, head_dim]
};

struct Session {
  std::vector<int32_t> LiveTokens() const {
    std::vector<int32_t> live;
    for (int32_t token = 0; token < places.size(); ++token) {
      if (places[token].live()) live.push_back(token);
    }
    return live;
  }

  std::vector<bool> StaleTokens() const {
    std::vector<bool> stale(places.size());
    for (size_t token = 0; token < places.size(); ++token) stale[token] = places[token].stale;
    return stale;
  }

  Transcript transcript;
  std::vector<TokenPlace> places;  // of its first tokens: all of them, unless the turn failed
  Rows rows;                       // of the live tokens
  int exact_tokens = 0;            // The first tokens that are live, and equal a full prefill's.
  std::vector<PrefixCache::Symbol> cached_as;  // those tokens, in the exact cache
  std::string repaired_by;                // a Repairer(), or empty if no row rests on repaired KV
  absl::flat_hash_set<std::string> tags;  // of all that its rows may have attended to
  std::deque<QueryMemory> intents;        // of the last few turns, so that an edit can go back
  bool resumes = false;                   // It comes from the store, and has had no turn since.

  // Of the last turn. A failed one leaves no logits.
  std::string version;
  int budget = 0;     // as it was asked for
  int most_live = 0;  // as it was applied
  std::string_view retention;
  std::vector<float> logits;
  AnswerKv answer;  // to it, if a worker has left one
};

}  // namespace memshift
