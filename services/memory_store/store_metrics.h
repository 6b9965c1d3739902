#pragma once

#include <grpcpp/server_context.h>
#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>

#include <mutex>

#include "absl/functional/function_ref.h"
#include "base/interrupt.h"
#include "proto/limits.h"
#include "services/common/gate.h"
#include "services/common/overload.h"
#include "services/memory_store/chunk_store.h"

namespace prometheus {
class Registry;
}

namespace memshift {

// What every call of the store goes through: the gate, and the metrics. No label holds anything
// that a caller sent. Threads may share it.
class StoreMetrics {
 public:
  // All must outlive this.
  StoreMetrics(prometheus::Registry& registry, const ChunkStore& chunks, const ChunkStore& pages,
               Gate& gate);

  // Runs one call if its caller is let in and has not left, and records how it went.
  grpc::Status Run(const char* method, Access needed, grpc::ServerContext& context,
                   absl::FunctionRef<absl::Status(const Pass&, const Interrupt&)> handler);

  // For the metrics that are read off the store.
  void Refresh(bool is_current);

 private:
  const ChunkStore& chunks_;
  const ChunkStore& pages_;
  Gate& gate_;
  Capacity capacity_{kMaxOpenCalls, "open calls"};
  prometheus::Family<prometheus::Counter>& calls_;
  prometheus::Family<prometheus::Histogram>& seconds_;
  prometheus::Gauge& open_calls_;
  std::mutex usage_mutex_;  // Keeps an older reading from replacing a newer one in those below.
  prometheus::Gauge& chunk_count_;
  prometheus::Gauge& chunk_bytes_;
  prometheus::Gauge& page_bytes_;
  prometheus::Gauge& pinned_;
  prometheus::Gauge& current_;
  prometheus::Counter& evicted_;
  prometheus::Counter& damaged_;
};

}  // namespace memshift
