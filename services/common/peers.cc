#include "services/common/peers.h"

#include <grpcpp/channel.h>
#include <spdlog/spdlog.h>
#include <xxhash.h>

#include <future>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/secret.h"
#include "base/status.h"
#include "client/cpp/channel.h"
#include "services/common/address.h"

namespace memshift {
namespace {

constexpr absl::Duration kIdentifyTimeout = absl::Seconds(2);

std::optional<v1::IdentifyResponse> Identify(const std::shared_ptr<const Peer>& peer) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + kIdentifyTimeout));
  SignCall(context, peer->endpoint);
  v1::IdentifyResponse identity;
  return peer->chunks->Identify(&context, {}, &identity).ok() ? std::optional(identity)
                                                              : std::nullopt;
}

}  // namespace

Peer::Peer(const Endpoint& endpoint, const CorrectorClientOptions& options)
    : endpoint(endpoint),
      channel(MakeChannel(endpoint)),
      chunks(v1::ChunkService::NewStub(channel)),
      notes(endpoint, options.timeout),
      corrector(endpoint, options) {}

absl::StatusOr<std::unique_ptr<Peers>> Peers::Find(const Endpoint& all,
                                                   const CorrectorClientOptions& options) {
  std::unique_ptr<Peers> peers(new Peers(all, options));
  bool is_fixed = all.address.starts_with("unix:");
  if (!is_fixed) {
    for (const absl::string_view part : absl::StrSplit(all.address, ',')) {
      ASSIGN_OR_RETURN(const Address address,
                       ParseAddress(std::string(absl::StripAsciiWhitespace(part))));
      peers->by_name_[address.ToString()];
      is_fixed = part == all.address && IsLoopback(address);
    }
  }
  if (is_fixed) {
    peers->members_.push_back({std::make_shared<Peer>(all, options)});
  } else {
    peers->Refresh();
    peers->refresher_.emplace(absl::Seconds(1), std::bind_front(&Peers::Refresh, peers.get()));
  }
  return peers;
}

Peers::List Peers::LookUp() {
  List all;
  for (auto& [name, known] : by_name_) {
    const Address named = *ParseAddress(name);
    List found;
    for (const Address& address : Resolve(named)) {
      Endpoint endpoint(address.ToString(), all_.credentials);
      endpoint.name = named.host;
      const auto same = std::ranges::find(known, endpoint.address,
                                          [](const auto& peer) { return peer->endpoint.address; });
      found.push_back(same != known.end() ? *same : std::make_shared<Peer>(endpoint, options_));
    }
    // A failed lookup loses nobody. If it is the first, calls fail with gRPC's account of it.
    if (!found.empty()) known = std::move(found);
    if (known.empty())
      known.push_back(std::make_shared<Peer>(Endpoint(name, all_.credentials), options_));
    all.insert(all.end(), known.begin(), known.end());
  }
  return all;
}

void Peers::Refresh() {
  const List peers = LookUp();
  std::vector<std::future<std::optional<v1::IdentifyResponse>>> answers;
  answers.reserve(peers.size());
  for (const auto& peer : peers) answers.push_back(std::async(std::launch::async, Identify, peer));
  std::vector<Member> members;
  std::optional<std::string> records;
  for (size_t i = 0; i < peers.size(); ++i) {
    const auto identity = answers[i].get();
    const std::string& address = peers[i]->endpoint.address;
    if (identity && !records) records = identity->records();
    if (identity && identity->records() != records) {
      if (!std::exchange(warned_, true))
        spdlog::error("not using {}: stores must share their --records", address);
      continue;
    }
    const std::string& id = identity && !identity->store().empty() ? identity->store() : address;
    members.push_back({peers[i], XXH3_64bits(id.data(), id.size()), identity.has_value()});
  }
  const std::lock_guard lock(mutex_);
  members_ = std::move(members);
}

// A closed connection shows at once, and a process that hangs at the next Refresh.
bool Peers::Member::IsUp() const {
  return answered && peer->channel->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY;
}

Peers::List Peers::Ranked(std::string_view key) const {
  std::unique_lock lock(mutex_);
  if (members_.size() == 1) return {members_.front().peer};
  std::vector<Member> members;
  std::ranges::copy_if(members_, std::back_inserter(members), &Member::IsUp);
  if (members.empty()) members = members_;
  lock.unlock();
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
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(peers, usual_) == 0) usual_ = peers.front();
  return usual_;
}

int Peers::CountUp() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(members_, &Member::IsUp);
}

}  // namespace memshift
