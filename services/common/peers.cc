#include "services/common/peers.h"

#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <future>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/secret.h"
#include "base/status.h"
#include "services/common/address.h"

namespace memshift {
namespace {

constexpr absl::Duration kIdentifyTimeout = absl::Seconds(2);

absl::StatusOr<v1::IdentifyResponse> Identify(const std::shared_ptr<const Peer>& peer) {
  return peer->store->Ask<v1::IdentifyResponse>({.deadline = absl::Now() + kIdentifyTimeout},
                                                v1::IdentifyRequest());
}

std::shared_ptr<const Peer> Connect(const Endpoint& endpoint,
                                    const CorrectorClientOptions& options) {
  const RpcClient rpc(endpoint);
  return std::make_shared<Peer>(Peer{endpoint.address, RemoteStore(rpc, options.timeout), rpc,
                                     CorrectorClient(endpoint, options)});
}

}  // namespace

absl::StatusOr<std::unique_ptr<Peers>> Peers::Find(const Endpoint& all,
                                                   const CorrectorClientOptions& options) {
  std::unique_ptr<Peers> peers(new Peers(all.credentials, options));
  for (const absl::string_view part : absl::StrSplit(all.address, ',')) {
    ASSIGN_OR_RETURN(const Address address,
                     ParseAddress(std::string(absl::StripAsciiWhitespace(part))));
    if (part == all.address && IsLoopback(address))
      return std::unique_ptr<Peers>(new Peers({}, {}, {{Connect(all, options)}}));
    peers->by_name_[address.ToString()];
  }
  peers->Refresh();
  peers->refresher_.emplace(absl::Seconds(1), std::bind_front(&Peers::Refresh, peers.get()));
  return peers;
}

std::unique_ptr<Peers> Peers::Of(StoreApi& store) {
  const Peer own{"this process", {&store, [](StoreApi*) {}}};
  return std::unique_ptr<Peers>(new Peers({}, {}, {{std::make_shared<Peer>(own)}}));
}

Peers::List Peers::LookUp() {
  List all;
  for (auto& [name, known] : by_name_) {
    const Address named = *ParseAddress(name);
    List found;
    for (const Address& address : Resolve(named)) {
      Endpoint endpoint(address.ToString(), credentials_);
      endpoint.name = named.host;
      const auto same = std::ranges::find(known, endpoint.address, &Peer::address);
      found.push_back(same != known.end() ? *same : Connect(endpoint, options_));
    }
    // A failed lookup loses nobody. If it is the first, calls fail with gRPC's account of it.
    if (!found.empty()) known = std::move(found);
    if (known.empty()) known.push_back(Connect({name, credentials_}, options_));
    all.insert(all.end(), known.begin(), known.end());
  }
  return all;
}

void Peers::Refresh() {
  const List peers = LookUp();
  std::vector<std::future<absl::StatusOr<v1::IdentifyResponse>>> answers;
  answers.reserve(peers.size());
  for (const auto& peer : peers) answers.push_back(std::async(std::launch::async, Identify, peer));
  std::vector<Member> members;
  std::optional<std::string> records;
  for (size_t i = 0; i < peers.size(); ++i) {
    const auto identity = answers[i].get();
    const std::string& address = peers[i]->address;
    if (identity.ok() && !records) records = identity->records();
    if (identity.ok() && identity->records() != records) {
      if (!std::exchange(warned_, true))
        spdlog::error("not using {}: stores must share their --records", address);
      continue;
    }
    const std::string& id =
        identity.ok() && !identity->store().empty() ? identity->store() : address;
    members.push_back({peers[i], XXH3_64bits(id.data(), id.size()), identity.ok()});
  }
  const MutexLock lock(mutex_);
  members_ = std::move(members);
}

// A closed connection shows at once, and a process that hangs at the next Refresh.
bool Peers::Member::IsUp() const { return answered && peer->Connected(); }

Peers::List Peers::Ranked(std::string_view key) const {
  std::vector<Member> members;
  {
    const MutexLock lock(mutex_);
    if (members_.size() == 1) return {members_.front().peer};
    std::ranges::copy_if(members_, std::back_inserter(members), &Member::IsUp);
    if (members.empty()) members = members_;
  }
  std::ranges::sort(members, std::greater(), [&](const Member& member) {
    return XXH3_64bits_withSeed(key.data(), key.size(), member.seed);
  });
  List peers;
  peers.reserve(members.size());
  for (Member& member : members) peers.push_back(std::move(member.peer));
  return peers;
}

std::shared_ptr<const Peer> Peers::Any() const {
  const List peers = Ranked(NewSecret());
  const MutexLock lock(mutex_);
  if (std::ranges::count(peers, usual_) == 0) usual_ = peers.front();
  return usual_;
}

int Peers::CountUp() const {
  const MutexLock lock(mutex_);
  return std::ranges::count_if(members_, &Member::IsUp);
}

}  // namespace memshift
