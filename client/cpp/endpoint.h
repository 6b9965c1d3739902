#pragma once

#include <string>

#include "absl/status/status.h"

namespace memshift {

// What a client shows a server. All but the key are paths of PEM files.
struct Credentials {
  // Fails if a file cannot be read, or a certificate lacks its key.
  absl::Status Check() const;

  std::string api_key;
  std::string tls_ca;  // Turns TLS on: the server's certificate must come from here.
  std::string tls_cert;
  std::string tls_key;
};

// A server, and how to call it.
struct Endpoint {
  // NOLINTNEXTLINE(google-explicit-constructor): an address alone is the usual case.
  Endpoint(std::string address, Credentials credentials = {})
      : address(std::move(address)), credentials(std::move(credentials)) {}

  std::string address;  // HOST:PORT
  Credentials credentials;
  std::string name;  // The host that `address` was looked up from, which a certificate must name.
};

}  // namespace memshift
