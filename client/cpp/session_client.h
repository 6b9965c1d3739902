#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "client/cpp/rpc.h"
#include "memshift/v1/session.pb.h"

namespace memshift {

// SessionService, as session.proto describes it. Threads may share a client.
class SessionClient {
 public:
  // `server` is a corrector. `timeout` is of each call.
  explicit SessionClient(const Endpoint& server, absl::Duration timeout = absl::Minutes(1))
      : rpc_(server), timeout_(timeout) {}

  absl::StatusOr<std::vector<v1::Session>> List(const std::string& user) const;  // every page
  absl::StatusOr<v1::Session> Get(const std::string& user, const std::string& id) const;
  absl::Status Delete(const std::string& user, const std::string& id) const;

 private:
  RpcClient::Terms terms() const { return {absl::Now() + timeout_}; }

  RpcClient rpc_;
  absl::Duration timeout_;
};

}  // namespace memshift
