#pragma once

#include "client/cpp/endpoint.h"
#include "services/common/gate.h"
#include "services/common/http_host.h"

namespace memshift {

// Serves each call of MemoryService as POST /v1/memory/METHOD, in Protobuf's JSON, by passing it on
// to `store` with the client's own key. GET /v1/openapi.json describes them.
void AddMemoryRoutes(HttpHost& host, Gate& gate, const Endpoint& store);

}  // namespace memshift
