// Without keys, a web page that its user merely visits could call a server on their machine.
#pragma once

#include "services/common/http_exchange.h"

namespace memshift {

// Refuses what a page of another site sends. With `checks_host` it also refuses any name but a
// loopback one, as a page uses once it has pointed its own name at 127.0.0.1.
absl::Status RefuseWebPages(bool checks_host, const HttpExchange& exchange);

}  // namespace memshift
