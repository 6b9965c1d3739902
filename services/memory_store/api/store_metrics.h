#pragma once

#include "absl/functional/function_ref.h"
#include "proto/limits.h"
#include "services/common/caller.h"
#include "services/common/metrics.h"
#include "services/common/overload.h"
#include "services/memory_store/chunks/chunk_store.h"

namespace memshift {

// What every call of the store goes through: its limit, and the metrics. No label holds anything
// that a caller sent. Threads may share it.
class StoreMetrics {
 public:
  explicit StoreMetrics(prometheus::Registry& registry) : registry_(registry) {}

  // Runs one call unless its caller has left, and records how it went.
  absl::Status Run(const std::string& method, const Caller& caller,
                   absl::FunctionRef<absl::Status()> handler);
  void Count(const std::string& method, const absl::Status& status);

  // For the metrics that are read off the store.
  void Refresh(const ChunkStore& chunks, const ChunkStore& pages, bool is_current);

 private:
  CallLimit capacity_{kMaxOpenCalls, "open calls"};
  Mutex refreshing_;  // Keeps an older reading from replacing a newer one.

  prometheus::Registry& registry_;
  prometheus::Family<prometheus::Counter>& calls_ =
      Counters(registry_, "store_calls_total", "Finished calls");
  prometheus::Family<prometheus::Histogram>& seconds_ =
      Histograms(registry_, "store_call_seconds", "Time in a call");
  prometheus::Gauge& open_calls_ =
      Gauges(registry_, "store_open_calls", "Calls and streams in progress").Add({});
  prometheus::Gauge& chunk_count_ = Gauges(registry_, "store_chunks", "Stored chunks").Add({});
  prometheus::Gauge& chunk_bytes_ =
      Gauges(registry_, "store_chunk_bytes", "Bytes charged to the KV disk budget").Add({});
  prometheus::Gauge& page_bytes_ =
      Gauges(registry_, "store_page_bytes", "Bytes charged to the recall disk budget").Add({});
  prometheus::Gauge& pinned_ =
      Gauges(registry_, "store_pinned_chunks", "Dropped or unfinished chunks that streams hold")
          .Add({});
  prometheus::Gauge& current_ =
      Gauges(registry_, "store_records_current", "1 while the store follows its records").Add({});
  prometheus::Counter& evicted_ =
      Counters(registry_, "store_evicted_chunks_total", "Chunks evicted by the disk budget")
          .Add({});
  prometheus::Counter& damaged_ =
      Counters(registry_, "store_damaged_chunks_total", "Times that stored KV was found damaged")
          .Add({});
};

}  // namespace memshift
