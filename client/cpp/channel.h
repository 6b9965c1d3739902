#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"

namespace grpc {
class Channel;
class Status;
}  // namespace grpc

namespace memshift {

// A channel to the memshift server at HOST:PORT. It connects at the first call, takes the API's
// largest messages, retries a lost server at least once a second, and uses no proxy for loopback.
std::shared_ptr<grpc::Channel> MakeChannel(const std::string& target);

// A call's result. An error of the transport is reworded to name `target`.
absl::Status CallStatus(const grpc::Status& status, const std::string& target);

}  // namespace memshift
