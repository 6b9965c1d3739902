// Flags that several server commands share.
#pragma once

#include "client/cli/command.h"
#include "services/common/grpc_host.h"
#include "services/common/http_host.h"
#include "services/memory_store/options.h"

namespace memshift {

void AddGrpcFlag(Command command, GrpcHostOptions& options);  // --grpc
void AddHttpFlag(Command command, HttpHostOptions& options);  // --http

// --data, --compression, --kv-disk-budget
void AddStoreFlags(Command command, StoreOptions& options);

}  // namespace memshift
