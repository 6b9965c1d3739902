#pragma once

#include <grpcpp/server_context.h>
#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>

#include <mutex>

#include "absl/functional/function_ref.h"
#include "base/interrupt.h"
#include "services/memory_store/chunk_store.h"

namespace prometheus {
class Registry;
}

namespace memshift {

// The store's metrics. No label holds anything that a caller sent. Threads may share it.
class StoreMetrics {
 public:
  // All must outlive this.
  StoreMetrics(prometheus::Registry& registry, const ChunkStore& chunks, const ChunkStore& pages);

  // Runs one call unless its caller has left, and records how it went.
  grpc::Status Run(const char* method, const grpc::ServerContext& context,
                   absl::FunctionRef<absl::Status(const Interrupt&)> handler);

  void RecordUsage();

 private:
  const ChunkStore& chunks_;
  const ChunkStore& pages_;
  prometheus::Family<prometheus::Counter>& calls_;
  prometheus::Family<prometheus::Histogram>& seconds_;
  prometheus::Gauge& open_calls_;
  std::mutex usage_mutex_;  // Keeps an older reading from replacing a newer one in those below.
  prometheus::Gauge& chunk_count_;
  prometheus::Gauge& chunk_bytes_;
  prometheus::Gauge& page_bytes_;
  prometheus::Gauge& pinned_;
  prometheus::Counter& evicted_;
  prometheus::Counter& damaged_;
};

}  // namespace memshift
