#pragma once

#include <span>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/session/context.h"

namespace memshift {

// What a turn did to a session's rows, beyond what its PrefillReport says.
struct SessionReport {
  int dropped_tokens = 0;
  int recalled_tokens = 0;
  int moved_tokens = 0;  // to other positions
  // The rows that attention, scoring, saving and loading read, each counted for all layers.
  int64_t kv_reads = 0;
  int paged_tokens = 0;      // that the answer can read in the second tier
  int resumed_tokens = 0;    // that came from the store
  bool over_budget = false;  // The fixed tokens alone are.
  bool is_widened = false;   // More rows are live than the budget, for a reader of no pages.
};

// A session's rows during one turn. The turn is admitted once, with all the rows that it can need,
// so it never waits while it holds any. Lists of tokens rise.
class SlotMap {
 public:
  // The first `held` of `rows` are the session's own, and the rest are free.
  SlotMap(const SessionContext& context, const SessionName& name, Session& session, Rows rows,
          int held, SessionReport& report);
  SlotMap(const SlotMap&) = delete;
  // Leaves the session with the rows of its live tokens, and no others.
  ~SlotMap();

  int free_rows() const { return free_.size(); }
  int own_rows() const { return taken_.size(); }  // which become free when they are dropped
  // Whether this turn wrote the row.
  bool IsNew(int32_t slot) const { return taken_.contains(slot); }

  // Gives each of the places a row, with no KV yet.
  absl::Status Assign(std::span<const int32_t> tokens);
  // Takes the rows back from those places.
  void Unassign(std::span<const int32_t> tokens);
  // Turns the keys of live tokens to new positions. After a failure their rows are of no use.
  absl::Status Move(std::span<const int32_t> tokens, std::span<const double> positions);
  // A chunk of rows that are still held, as `places` had them.
  absl::StatusOr<std::shared_ptr<const Chunk>> Save(std::span<const TokenPlace> places);
  // Of the first tokens, which are live.
  Rows FirstRows(int tokens) const;
  // Takes `rows` in place of those of the first tokens, which hold the same KV.
  void Adopt(Rows rows);

 private:
  std::vector<TokenPlace> PlacesOf(std::span<const int32_t> tokens) const;

  const SessionContext& context_;
  const SessionName& name_;
  Session& session_;
  std::vector<TokenPlace>& places_ = session_.places;
  SessionReport& report_;
  Rows rows_;
  std::vector<int32_t> free_;  // the next one last
  // Only these are used again once freed: a cache or another request may hold the others.
  absl::flat_hash_set<int32_t> taken_;
};

}  // namespace memshift
