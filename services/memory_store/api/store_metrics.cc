#include "services/memory_store/api/store_metrics.h"

#include <spdlog/spdlog.h>

#include "absl/time/clock.h"
#include "services/common/logging.h"
#include "services/common/tracing.h"

namespace memshift {

absl::Status StoreMetrics::Run(const std::string& method, const Caller& caller,
                               absl::FunctionRef<absl::Status()> handler) {
  Span span("store", method);
  const absl::Time start = absl::Now();
  absl::Status status = [&] {
    RETURN_IF_ERROR(caller.interrupt());
    ASSIGN_OR_RETURN(const CallLimit::Seat seat, capacity_.Take(caller.tenant));
    return handler();
  }();
  span.SetStatus(status);
  const absl::Duration took = absl::Now() - start;

  static const prometheus::Histogram::BucketBoundaries kBuckets = {0.0003, 0.001, 0.003, 0.01, 0.03,
                                                                   0.1,    0.3,   1,     3,    10};
  seconds_.Add({{"method", method}}, kBuckets).Observe(absl::ToDoubleSeconds(took));
  Count(method, status);
  if (!RequestScope::id().empty()) LogRequest(method, status, took);
  if (absl::IsInternal(status) || absl::IsDataLoss(status))
    spdlog::error("{} failed: {}", method, Message(status));
  return status;
}

void StoreMetrics::Count(const std::string& method, const absl::Status& status) {
  calls_.Add({{"method", method}, {"code", absl::StatusCodeToString(status.code())}}).Increment();
}

void StoreMetrics::Refresh(const ChunkStore& chunks, const ChunkStore& pages, bool is_current) {
  const MutexLock lock(refreshing_);
  current_.Set(is_current ? 1 : 0);
  open_calls_.Set(capacity_.taken());
  const ChunkStore::Usage usage = chunks.usage();
  chunk_count_.Set(usage.chunks);
  chunk_bytes_.Set(usage.bytes);
  page_bytes_.Set(pages.usage().bytes);
  pinned_.Set(usage.pinned);
  evicted_.Increment(usage.evicted - evicted_.Value());
  damaged_.Increment(usage.damaged - damaged_.Value());
}

}  // namespace memshift
