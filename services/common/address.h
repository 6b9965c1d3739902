#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace memshift {

// The three roles can run side by side with no flags, and clients find them where they find
// `serve`.
inline constexpr char kDefaultGrpcAddress[] = "127.0.0.1:7470";
inline constexpr char kDefaultCorrectorAddress[] = "127.0.0.1:7471";
inline constexpr char kDefaultHttpAddress[] = "127.0.0.1:7480";
inline constexpr char kDefaultStoreHttpAddress[] = "127.0.0.1:7481";
inline constexpr char kDefaultCorrectorHttpAddress[] = "127.0.0.1:7482";

struct Address {
  std::string host;  // An IPv6 host has no brackets here.
  int port = 0;      // 0 asks for any free port.

  std::string ToString() const;
};

// Reads HOST:PORT or [IPV6]:PORT.
absl::StatusOr<Address> ParseAddress(const std::string& text);

// The numeric addresses that a name stands for now, or none.
std::vector<Address> Resolve(const Address& address);

// Of names, only "localhost" counts.
bool IsLoopback(const Address& address);

// Fails with the system's reason if `address` cannot be bound right now. gRPC does not tell its
// caller why a bind failed.
absl::Status CheckCanListen(const Address& address);

}  // namespace memshift
