#pragma once

#include "services/common/gate.h"
#include "services/common/http_host.h"
#include "services/common/store_api.h"

namespace memshift {

// Serves each call of MemoryService as POST /v1/memory/METHOD, in Protobuf's JSON.
// GET /v1/openapi.json describes them.
void AddMemoryRoutes(HttpHost& host, Gate& gate, StoreApi& store);

}  // namespace memshift
