#pragma once

#include "cli/command.h"
#include "client/cpp/endpoint.h"

namespace memshift {

inline void AddCredentialFlags(Command command, Credentials& credentials) {
  command.Add("--api-key", credentials.api_key, "The key with which to call a server");
  command.Add("--tls-ca", credentials.tls_ca,
              "Call over TLS, trusting the certificates of this authority");
  command.Add("--tls-cert", credentials.tls_cert, "A certificate of one's own");
  command.Add("--tls-key", credentials.tls_key, "Its private key");
}

}  // namespace memshift
