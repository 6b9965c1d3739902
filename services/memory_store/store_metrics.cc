#include "services/memory_store/store_metrics.h"

#include <prometheus/registry.h>
#include <spdlog/spdlog.h>

#include <chrono>

#include "services/common/grpc_status.h"
#include "services/common/logging.h"

namespace memshift {
namespace {

template <typename Builder>
auto& Family(Builder builder, prometheus::Registry& registry, const std::string& name,
             const std::string& help) {
  return builder.Name("memshift_store_" + name).Help(help).Register(registry);
}

prometheus::Gauge& Gauge(prometheus::Registry& registry, const char* name, const char* help) {
  return Family(prometheus::BuildGauge(), registry, name, help).Add({});
}

prometheus::Counter& Counter(prometheus::Registry& registry, const char* name, const char* help) {
  return Family(prometheus::BuildCounter(), registry, name, help).Add({});
}

}  // namespace

StoreMetrics::StoreMetrics(prometheus::Registry& registry, const ChunkStore& chunks,
                           const ChunkStore& pages, Gate& gate)
    : chunks_(chunks),
      pages_(pages),
      gate_(gate),
      calls_(Family(prometheus::BuildCounter(), registry, "calls_total", "Finished calls")),
      seconds_(Family(prometheus::BuildHistogram(), registry, "call_seconds", "Time in a call")),
      open_calls_(Gauge(registry, "open_calls", "Calls and streams in progress")),
      chunk_count_(Gauge(registry, "chunks", "Stored chunks")),
      chunk_bytes_(Gauge(registry, "chunk_bytes", "Bytes charged to the KV disk budget")),
      page_bytes_(Gauge(registry, "page_bytes", "Bytes charged to the recall disk budget")),
      pinned_(Gauge(registry, "pinned_chunks", "Dropped or unfinished chunks that streams hold")),
      current_(Gauge(registry, "records_current", "1 while the store follows its records")),
      evicted_(Counter(registry, "evicted_chunks_total", "Chunks evicted by the disk budget")),
      damaged_(
          Counter(registry, "damaged_chunks_total", "Times that stored KV was found damaged")) {}

grpc::Status StoreMetrics::Run(
    const char* method, Access needed, grpc::ServerContext& context,
    absl::FunctionRef<absl::Status(const Pass&, const Interrupt&)> handler) {
  const Interrupt interrupt = [&context] {
    if (std::chrono::system_clock::now() >= context.deadline()) {
      return DeadlineExceeded("the deadline has passed");
    }
    return context.IsCancelled() ? Cancelled("the call was cancelled") : absl::OkStatus();
  };
  const RequestScope request(RequestIdOf(context));
  const auto start = std::chrono::steady_clock::now();
  open_calls_.Increment();
  const absl::Status status = [&] {
    RETURN_IF_ERROR(interrupt());
    ASSIGN_OR_RETURN(const Pass pass, gate_.Admit(Claim::Of(context), needed));
    ASSIGN_OR_RETURN(const Capacity::Seat seat, capacity_.Take(pass.tenant));
    return handler(pass, interrupt);
  }();
  const auto took = std::chrono::steady_clock::now() - start;
  const std::chrono::duration<double> elapsed = took;

  static const prometheus::Histogram::BucketBoundaries kBuckets = {0.0003, 0.001, 0.003, 0.01, 0.03,
                                                                   0.1,    0.3,   1,     3,    10};
  seconds_.Add({{"method", method}}, kBuckets).Observe(elapsed.count());
  calls_.Add({{"method", method}, {"code", absl::StatusCodeToString(status.code())}}).Increment();
  open_calls_.Decrement();
  if (!RequestScope::id().empty()) LogRequest(method, status, absl::FromChrono(took));
  if (absl::IsInternal(status) || absl::IsDataLoss(status)) {
    spdlog::error("{} failed: {}", method, Message(status));
  }
  return ToGrpc(status, context);
}

void StoreMetrics::Refresh(bool is_current) {
  current_.Set(is_current ? 1 : 0);
  const std::lock_guard lock(usage_mutex_);
  const ChunkStore::Usage usage = chunks_.usage();
  chunk_count_.Set(usage.chunks);
  chunk_bytes_.Set(usage.bytes);
  page_bytes_.Set(pages_.usage().bytes);
  pinned_.Set(usage.pinned);
  evicted_.Increment(usage.evicted - evicted_.Value());
  damaged_.Increment(usage.damaged - damaged_.Value());
}

}  // namespace memshift
