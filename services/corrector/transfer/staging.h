#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "base/ticker.h"
#include "core/kv/row_allocator.h"
#include "core/text/tokenizer/token.h"
#include "memshift/v1/corrector.pb.h"
#include "services/common/caller.h"
#include "services/common/running_work.h"

namespace memshift {

// A prompt's live rows, for an engine whose token i stands at position i.
struct DenseRows {
  std::vector<TokenId> tokens;
  Rows rows;
  int shift = 0;            // the positions that their keys must move by
  std::string shared_salt;  // as StagedKv has it
  // Called once it is released or has expired, but not if it is erased. It may be null.
  std::function<void(int answer_tokens)> on_release;
};

// KV that waits in the pool for an engine to fetch it. An engine's connector knows no tenant, so
// a service needs only the ticket. Threads may share one.
class Staging {
 public:
  static constexpr absl::Duration kLifetime = absl::Minutes(1);

  explicit Staging(int pool_rows) : pool_rows_(pool_rows) {}

  // Staged rows cannot be evicted, so a tenant gets a share of the pool: half while no other has
  // any, and always room for one prompt. Past that it is RESOURCE_EXHAUSTED, in both.
  absl::Status CheckRoom(const std::string& tenant, int rows);
  int Count(const std::string& tenant);  // of its open tickets
  absl::StatusOr<v1::StagedKv> Put(const std::string& tenant, const std::string& user,
                                   DenseRows rows);
  absl::StatusOr<std::shared_ptr<const DenseRows>> Find(const Caller& caller,
                                                        const v1::StagedKv& name);
  // `rank` is below `ranks`.
  absl::Status Confirm(const Caller& caller, const v1::StagedKv& name, int rank, int ranks);
  // Whether all ranks had confirmed.
  absl::StatusOr<bool> Release(const Caller& caller, const v1::StagedKv& name,
                               int answer_tokens = 0);

  void Erase(const v1::NoteEvent& erasure);

 private:
  struct Entry {
    std::string tenant;
    std::string user;
    std::string salt;
    absl::Time expiry;
    std::shared_ptr<const DenseRows> rows;
    int ranks = 1;
    std::set<int> confirmed;
  };

  absl::StatusOr<Entry*> Lookup(const Caller& caller, const v1::StagedKv& name) REQUIRES(mutex_);
  absl::Status CheckShare(const std::string& tenant, int64_t rows) REQUIRES(mutex_);
  void DropExpired();

  const int pool_rows_;
  Mutex mutex_;
  std::map<std::string, Entry> by_ticket_ GUARDED_BY(mutex_);
  Ticker ticker_{absl::Seconds(1), [this] { DropExpired(); }};
};

}  // namespace memshift
