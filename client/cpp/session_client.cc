#include "client/cpp/session_client.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include "absl/time/clock.h"
#include "base/status.h"
#include "client/cpp/channel.h"
#include "memshift/v1/session.grpc.pb.h"

namespace memshift {

struct SessionClient::Connection {
  using Stub = v1::SessionService::Stub;

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) const {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
    SignCall(context, server);
    Response response;
    RETURN_IF_ERROR(CallStatus((*stub.*method)(&context, request, &response), server.address));
    return response;
  }

  const Endpoint server;
  const absl::Duration timeout;
  const std::unique_ptr<Stub> stub = v1::SessionService::NewStub(MakeChannel(server));
};

SessionClient::SessionClient(const Endpoint& server, absl::Duration timeout)
    : connection_(new Connection{server, timeout}) {}

SessionClient::~SessionClient() = default;

absl::StatusOr<std::vector<v1::Session>> SessionClient::List(const std::string& user) const {
  std::vector<v1::Session> sessions;
  v1::ListSessionsRequest request;
  request.set_user(user);
  do {
    ASSIGN_OR_RETURN(const auto page, connection_->Call(&Connection::Stub::ListSessions, request));
    sessions.insert(sessions.end(), page.sessions().begin(), page.sessions().end());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return sessions;
}

absl::StatusOr<v1::Session> SessionClient::Get(const std::string& user,
                                               const std::string& id) const {
  v1::GetSessionRequest request;
  request.set_user(user);
  request.set_id(id);
  ASSIGN_OR_RETURN(const auto response, connection_->Call(&Connection::Stub::GetSession, request));
  return response.session();
}

absl::Status SessionClient::Delete(const std::string& user, const std::string& id) const {
  v1::DeleteSessionRequest request;
  request.set_user(user);
  request.set_id(id);
  return connection_->Call(&Connection::Stub::DeleteSession, request).status();
}

}  // namespace memshift
