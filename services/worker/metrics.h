#pragma once

#include "services/common/metrics.h"

namespace memshift {

// docs/reference/flags.md lists these.
struct WorkerMetrics {
  using CounterFamily = prometheus::Family<prometheus::Counter>;

  prometheus::Registry& registry;
  CounterFamily& requests =
      Counters(registry, "worker_requests_total", "Chat requests, by status code");
  prometheus::Counter& completion_tokens =
      Counters(registry, "worker_completion_tokens_total", "Tokens drawn").Add({});
  CounterFamily& transfers =
      Counters(registry, "worker_transfers_total", "Prompts, by how their KV came");
  prometheus::Family<prometheus::Histogram>& prefill_seconds =
      Histograms(registry, "worker_prefill_seconds", "Time to the first token");
  CounterFamily& fallbacks =
      Counters(registry, "worker_fallbacks_total", "Prompts that met a fault, by reason");
  CounterFamily& guard_steps =
      Counters(registry, "worker_guard_steps_total", "Times the guard stepped in, by reason");
  prometheus::Gauge& correctors =
      Gauges(registry, "worker_correctors", "Correctors that are up").Add({});
  prometheus::Gauge& running =
      Gauges(registry, "worker_running_requests", "Requests in progress").Add({});
  prometheus::Gauge& kv_bytes =
      Gauges(registry, "worker_kv_bytes", "KV that requests hold").Add({});
};

}  // namespace memshift
