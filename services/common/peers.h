#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "base/ticker.h"
#include "client/cpp/corrector_client.h"
#include "services/common/store_api.h"

namespace memshift {

// A store or a corrector. A corrector answers the store's calls that concern workers.
struct Peer {
  bool Connected() const { return !rpc || rpc->Connected(); }

  std::string address;
  std::shared_ptr<StoreApi> store;
  // Neither is set for this process's own store.
  std::optional<RpcClient> rpc;
  std::optional<CorrectorClient> corrector;
};

// The processes of one role that this one calls. Each second it looks their names up again, and
// asks each who it is. Threads may share one.
class Peers {
 public:
  using List = std::vector<std::shared_ptr<const Peer>>;

  // The address is HOST:PORT, or several split by commas. The timeout is also that of note calls.
  static absl::StatusOr<std::unique_ptr<Peers>> Find(const Endpoint& all,
                                                     const CorrectorClientOptions& options);

  // This process's own store, which must outlive the result.
  static std::unique_ptr<Peers> Of(StoreApi& store);

  // Those that are up, or all if none is, by rendezvous hashing: each scores the key with its own
  // id, so one that comes or goes moves only its own share of the keys. Never empty.
  List Ranked(std::string_view key) const;
  std::shared_ptr<const Peer> For(std::string_view key) const { return Ranked(key).front(); }
  // The same one until it is down.
  std::shared_ptr<const Peer> Any() const;
  int CountUp() const;

  // Calls the best few in turn, for as long as they are out of reach.
  template <typename Call>
  auto Try(std::string_view key, const Call& call) const {
    const List peers = Ranked(key);
    for (size_t i = 0;; ++i) {
      auto result = call(*peers[i]);
      if (!absl::IsUnavailable(result.status()) || i + 1 == std::min<size_t>(peers.size(), 3))
        return result;
    }
  }

 private:
  struct Member {
    bool IsUp() const;

    std::shared_ptr<const Peer> peer;
    uint64_t seed = 0;  // from a store's id, or else from the address
    bool answered = true;
  };

  Peers(Credentials credentials, const CorrectorClientOptions& options,
        std::vector<Member> members = {})
      : credentials_(std::move(credentials)), options_(options), members_(std::move(members)) {}

  List LookUp();
  void Refresh();

  const Credentials credentials_;
  const CorrectorClientOptions options_;
  std::map<std::string, List> by_name_;  // Refresh's
  bool warned_ = false;                  // Refresh's
  mutable Mutex mutex_;
  std::vector<Member> members_ GUARDED_BY(mutex_);
  mutable std::shared_ptr<const Peer> usual_ GUARDED_BY(mutex_);
  std::optional<Ticker> refresher_;
};

}  // namespace memshift
