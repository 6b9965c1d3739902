#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "core/kv/codec.h"
#include "core/reuse/shared_prefixes.h"
#include "services/common/defaults.h"

namespace memshift {

struct CorrectorOptions {
  int64_t kv_pool = 0;  // As Runtime::PoolRows takes it.
  // The two prefix caches live in the pool. 0 lets one take half of it.
  int64_t exact_cache = 0;
  int64_t repair_cache = 0;
  int64_t chunk_cache = 0;                   // 0 is the back end's default.
  int64_t host_cache = int64_t{4} << 30;     // Only for a device with memory of its own.
  std::string encoding_context = "default";  // As LoadEncodingContext takes it.
  std::string codec = CodecName(kDefaultCodec);
  std::optional<double> default_recompute;  // In place of each method's own.
  bool detect = true;                       // for prompts that do not say
  int64_t detect_cache = 256 << 20;
  int64_t learn_cache = 16 << 20;
  double learn_ttl = 86400;  // in seconds
  bool keep_prompts = false;
  int max_prefills = 128;  // that run or wait at once
  int share_after = kDefaultShareAfter;
  double audit_rate = 0.02;
  int64_t recall_cache = int64_t{1} << 30;  // Host memory for sessions' pages.
  std::string retention_head;               // A file, or empty.
  absl::Duration session_ttl = kDefaultSessionTtl;
  // How long a call to the store may take, beyond the time that its bytes need.
  absl::Duration store_timeout = absl::Seconds(2);
};

}  // namespace memshift
