#include "services/common/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>

#include "absl/strings/numbers.h"
#include "base/status.h"

namespace memshift {

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

absl::StatusOr<Address> ParseAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  Address address{.host = text.substr(0, colon)};
  if (address.host.starts_with('[') && address.host.ends_with(']')) {
    address.host = address.host.substr(1, address.host.size() - 2);
  }
  if (colon == std::string::npos || address.host.empty() ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return InvalidArgument("'{}' is not HOST:PORT, such as {}", text, kDefaultGrpcAddress);
  }
  return address;
}

std::vector<Address> Resolve(const Address& address) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.host.c_str(), nullptr, &hints, &found) != 0) return {};
  std::vector<Address> addresses;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    char host[NI_MAXHOST];
    if (getnameinfo(entry->ai_addr, entry->ai_addrlen, host, sizeof host, nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      addresses.push_back({host, address.port});
    }
  }
  freeaddrinfo(found);
  return addresses;
}

bool IsLoopback(const Address& address) {
  in_addr four{};
  in6_addr six{};
  if (inet_pton(AF_INET, address.host.c_str(), &four) == 1) return ntohl(four.s_addr) >> 24 == 127;
  if (inet_pton(AF_INET6, address.host.c_str(), &six) == 1) return IN6_IS_ADDR_LOOPBACK(&six);
  return address.host == "localhost";
}

absl::Status CheckCanListen(const Address& address) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(address.port);
  if (const int error = getaddrinfo(address.host.c_str(), port.c_str(), &hints, &found)) {
    return InvalidArgument("cannot listen on {}: {}", address.ToString(), gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);

  // A name may stand for several addresses. One that works is enough, unless another is taken:
  // clients would then reach either server.
  bool usable = false;
  int error = 0;
  for (const addrinfo* entry = found; entry && error != EADDRINUSE; entry = entry->ai_next) {
    const int probe = socket(entry->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int on = 1;
    if (probe >= 0 && setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        bind(probe, entry->ai_addr, entry->ai_addrlen) == 0) {
      usable = true;
    } else {
      error = errno;
    }
    if (probe >= 0) close(probe);
  }
  if (usable && error != EADDRINUSE) return absl::OkStatus();
  return Unavailable("cannot listen on {}: {}", address.ToString(), std::strerror(error));
}

}  // namespace memshift
