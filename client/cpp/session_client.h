#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/endpoint.h"
#include "memshift/v1/session.pb.h"

namespace memshift {

// SessionService, as session.proto describes it. Threads may share a client.
class SessionClient {
 public:
  // `server` is a corrector. `timeout` is of each call.
  explicit SessionClient(const Endpoint& server, absl::Duration timeout = absl::Minutes(1));
  ~SessionClient();

  absl::StatusOr<std::vector<v1::Session>> List(const std::string& user) const;  // every page
  absl::StatusOr<v1::Session> Get(const std::string& user, const std::string& id) const;
  absl::Status Delete(const std::string& user, const std::string& id) const;

 private:
  struct Connection;

  std::unique_ptr<Connection> connection_;
};

}  // namespace memshift
