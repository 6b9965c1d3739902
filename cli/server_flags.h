// Flags that several commands share.
#pragma once

#include "cli/command.h"
#include "client/cpp/endpoint.h"
#include "services/node/node.h"

namespace memshift {

// Small enough for a laptop, and able to answer from notes.
inline constexpr char kExampleModel[] = "HuggingFaceTB/SmolLM2-360M-Instruct";

// --model, which is required unless `options` names one, and the device that it runs on.
void AddModelFlags(Command command, RuntimeOptions& options, bool optional = false);

void AddEngineFlags(Command command, EngineOptions& options);

// The model's flags and the settings of the roles that `options` has, but no address or folder.
void AddRoleFlags(Command command, NodeOptions& options);

inline void AddCredentialFlags(Command command, Credentials& credentials) {
  command.Add("--api-key", credentials.api_key, "The key with which to call a server");
  command.Add("--tls-ca", credentials.tls_ca,
              "Call over TLS, trusting the certificates of this authority");
  command.Add("--tls-cert", credentials.tls_cert, "A certificate of one's own");
  command.Add("--tls-key", credentials.tls_key, "Its private key");
}

}  // namespace memshift
