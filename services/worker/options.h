#pragma once

#include <cstdint>
#include <string>

#include "services/common/defaults.h"

namespace memshift {

struct EngineOptions {
  static constexpr char kBuiltIn[] = "built-in";

  bool is_outside() const { return kind != kBuiltIn; }

  std::string kind = kBuiltIn;  // or "vllm" or "llama-server"
  std::string url;
  std::string api_key;
  std::string slot_folder;  // llama-server's --slot-save-path, as this process sees it
  bool passes_through = true;
};

struct WorkerOptions {
  EngineOptions engine;
  std::string served_name;  // what replies call the model; empty takes its id, or its folder's name
  int64_t kv_pool = 0;      // As Runtime::PoolRows takes it.
  // The fastest way to offer: "auto" is CUDA IPC, then come "shared-memory" and "inline".
  std::string transfer = "auto";
  int max_requests = 64;         // that run or wait at once
  double request_timeout = 600;  // in seconds, from a request's arrival to its last token
  absl::Duration session_ttl = kDefaultSessionTtl;
};

}  // namespace memshift
