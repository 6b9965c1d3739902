#include "client/cpp/session_client.h"

#include "base/status.h"

namespace memshift {

absl::StatusOr<std::vector<v1::Session>> SessionClient::List(const std::string& user) const {
  std::vector<v1::Session> sessions;
  v1::ListSessionsRequest request;
  request.set_user(user);
  do {
    ASSIGN_OR_RETURN(const auto page, rpc_.Ask<v1::ListSessionsResponse>(terms(), request));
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
  ASSIGN_OR_RETURN(const auto response, rpc_.Ask<v1::GetSessionResponse>(terms(), request));
  return response.session();
}

absl::Status SessionClient::Delete(const std::string& user, const std::string& id) const {
  v1::DeleteSessionRequest request;
  request.set_user(user);
  request.set_id(id);
  return rpc_.Ask<v1::DeleteSessionResponse>(terms(), request).status();
}

}  // namespace memshift
