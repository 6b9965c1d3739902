// What a server process does once: logging, the ready line and the stop signal.
#pragma once

#include <string>

#include "absl/status/status.h"

namespace memshift {

// Prints the only line that a server writes to stdout, leaving out an empty address:
//   memshift ready grpc=HOST:PORT http=HOST:PORT
// From then on the first SIGTERM or SIGINT ends WaitForStopSignal, and not the process.
void AnnounceReady(const std::string& grpc_address, const std::string& http_address);

// For a command that has files to remove: from its first call on, the first SIGTERM or SIGINT does
// not end the process, and makes this return CANCELLED.
absl::Status CheckStopSignal();

// Blocks until SIGTERM or SIGINT. A second signal kills the process as usual.
void WaitForStopSignal();

}  // namespace memshift
