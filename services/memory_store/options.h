#pragma once

#include <cstdint>
#include <string>

#include "absl/time/time.h"
#include "services/common/defaults.h"

namespace memshift {

struct StoreOptions {
  std::string data = "memshift-data";  // The data folder.
  std::string records;  // The URL of a PostgreSQL database. Empty keeps them in the data folder.
  int record_connections = 8;
  std::string compression = "lz4";  // Of notes: "lz4" or "none". KV is never compressed.
  // The bytes of the chunks that are kept. docs/operate/running.md gives the slack of their folder.
  int64_t kv_disk_budget = int64_t{8} << 30;
  int64_t recall_disk_budget = int64_t{8} << 30;  // The same for sessions' pages.
  absl::Duration session_ttl = kDefaultSessionTtl;
  double response_ttl = 86400;   // in seconds
  double scrub_interval = 1200;  // in seconds
  absl::Duration watch_lease = absl::Seconds(10);
  size_t watch_log_events = 65536;  // A watcher that falls further behind is reset.
};

}  // namespace memshift
