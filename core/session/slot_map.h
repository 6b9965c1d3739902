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
  bool over_budget = false;  // The fixed tokens alone are.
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
  // Whether this turn wrote the row.
  bool IsNew(int32_t slot) const { return taken_.contains(slot); }

  // Gives each of the places a row, with no KV yet.
  absl::Status Assign(std::span<const int32_t> tokens);
  // Takes the rows back from those places.
  void Unassign(std::span<const int32_t> tokens);
  // Marks live tokens dead. With `demote` their KV goes to pages, unless it has before.
  absl::Status Drop(std::span<const int32_t> tokens, bool demote);
  // Fills assigned rows from their pages. Returns the tokens that have none, to be computed.
  absl::StatusOr<std::vector<int32_t>> Restore(std::span<const int32_t> tokens);
  // Turns the keys of live tokens to new positions.
  absl::Status Move(std::span<const int32_t> tokens, std::span<const int32_t> positions);
  // A chunk of rows that are still held, as `places` had them.
  absl::StatusOr<std::shared_ptr<const Chunk>> Save(std::span<const TokenPlace> places);
  // Of the first tokens, which are live.
  Rows FirstRows(int tokens) const;
  // Takes `rows` in place of those of the first tokens, which hold the same KV.
  void Adopt(Rows rows);

 private:
  std::vector<TokenPlace> PlacesOf(std::span<const int32_t> tokens) const;
  absl::Status Demote(std::span<const int32_t> tokens);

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
