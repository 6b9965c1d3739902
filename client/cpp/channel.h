#pragma once

#include <memory>
#include <string>

#include "client/cpp/endpoint.h"

namespace grpc {
class Channel;
class ClientContext;
class Status;
}  // namespace grpc

namespace memshift {

// A channel to the memshift server at HOST:PORT. It connects at the first call, takes the API's
// largest messages, retries a lost server at least once a second, and uses no proxy for loopback.
std::shared_ptr<grpc::Channel> MakeChannel(const Endpoint& server, bool own_connection = false);

// Gives a call its key. Only a service may name a tenant.
void SignCall(grpc::ClientContext& context, const Endpoint& server, const std::string& tenant = "");

// A call's result. An error of the transport is reworded to name `target`.
absl::Status CallStatus(const grpc::Status& status, const std::string& target);

}  // namespace memshift
