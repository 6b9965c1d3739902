#pragma once

#include <cstdint>
#include <string>

namespace memshift {

struct WorkerOptions {
  int64_t kv_pool = 0;            // As Runtime::PoolRows takes it.
  std::string transfer = "auto";  // "auto" offers the corrector shared memory; "inline" does not.
  double request_timeout = 600;   // in seconds, from a request's arrival to its last token
};

}  // namespace memshift
