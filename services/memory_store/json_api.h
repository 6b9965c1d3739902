#pragma once

#include "client/cpp/endpoint.h"

namespace httplib {
class Server;
}

namespace memshift {

// Serves each call of MemoryService as POST /v1/memory/METHOD, in Protobuf's JSON, by passing it on
// to `store` with the client's own key. GET /v1/openapi.json describes them.
void AddMemoryRoutes(httplib::Server& routes, const Endpoint& store);

}  // namespace memshift
