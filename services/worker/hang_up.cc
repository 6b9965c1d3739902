#include "services/worker/hang_up.h"

#include <httplib.h>
#include <poll.h>

#include <filesystem>

namespace memshift {
namespace {

bool HasEnd(int socket, decltype(getpeername) get, const std::string& host, int port) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  char name[NI_MAXHOST];
  char service[NI_MAXSERV];
  return get(socket, address, &size) == 0 &&
         getnameinfo(address, size, name, sizeof name, service, sizeof service,
                     NI_NUMERICHOST | NI_NUMERICSERV) == 0 &&
         name == host && service == std::to_string(port);
}

// cpp-httplib gives a handler the two ends of its connection, but not the socket. -1 if no socket
// has them any more, as after a reset; 0 if the process cannot list its files.
int FindSocket(const httplib::Request& request) {
  std::error_code error;
  for (const auto& file : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    const int socket = std::stoi(file.path().filename());
    if (HasEnd(socket, getpeername, request.remote_addr, request.remote_port) &&
        HasEnd(socket, getsockname, request.local_addr, request.local_port)) {
      return socket;
    }
  }
  return error ? 0 : -1;
}

}  // namespace

bool HangUpWatch::HungUp() {
  if (absl::Now() < first_look_) return false;
  if (!socket_) socket_ = FindSocket(request_);
  if (*socket_ <= 0) return *socket_ < 0;
  pollfd watched{.fd = *socket_, .events = POLLRDHUP};
  return poll(&watched, 1, 0) > 0;
}

}  // namespace memshift
