#include "services/corrector/metrics.h"

#include "services/common/durations.h"
#include "services/common/metrics.h"

namespace memshift {

std::string FaultName(const absl::Status& status) {
  if (absl::IsNotFound(status)) return "chunk_missing";
  if (absl::IsResourceExhausted(status)) return "out_of_memory";
  if (absl::IsOutOfRange(status)) return "slow_fetch";
  return absl::IsDataLoss(status) ? "chunk_damaged" : "store_unavailable";
}

CorrectorMetrics::CorrectorMetrics(prometheus::Registry& registry)
    : prefills_(Counters(registry, "corrector_prefills_total", "Prefills, by status code")),
      tokens_(Counters(registry, "corrector_tokens_total", "Prompt tokens, by their KV's source")),
      lookups_(Counters(registry, "corrector_chunk_lookups_total", "Chunk lookups, by result")),
      builds_(Counters(registry, "corrector_chunk_builds_total", "Notes encoded, by result")),
      stages_(Histograms(registry, "corrector_stage_seconds", "The time of a prefill's stages")),
      bytes_(Gauges(registry, "corrector_kv_bytes", "KV held, by place")),
      audits_(Counters(registry, "corrector_audits_total", "Sampled requests, by their answer")),
      moved_owners_(Counters(registry, "corrector_audit_moves_total",
                             "Owners that the audit moved, by their new setting")),
      audit_kl_(
          Histograms(registry, "corrector_audit_kl", "The first token's KL from full prefill")),
      encode_queue_(
          Gauges(registry, "corrector_encode_queue", "Notes waiting for their KV").Add({})),
      leased_(Gauges(registry, "corrector_store_lease", "1 while cached KV may be served").Add({})),
      stores_(Gauges(registry, "corrector_stores", "Stores that are up").Add({})),
      running_prefills_(
          Gauges(registry, "corrector_running_prefills", "Prefills that run or wait").Add({})),
      learned_bytes_(
          Gauges(registry, "corrector_learned_bytes", "The hashes of text that may recur").Add({})),
      sessions_(Gauges(registry, "corrector_sessions", "Sessions held").Add({})),
      session_rows_(
          Gauges(registry, "corrector_session_rows", "Live rows, summed over sessions").Add({})),
      pool_rows_(Gauges(registry, "corrector_pool_rows", "Rows of the KV pool in use").Add({})),
      session_tokens_(
          Counters(registry, "corrector_session_tokens_total", "Sessions' rows, by event")) {}

void CorrectorMetrics::CountPrefill(const absl::Status& status) {
  prefills_.Add({{"code", absl::StatusCodeToString(status.code())}}).Increment();
}

void CorrectorMetrics::CountReport(const v1::PrefillReport& report) {
  for (const auto& [source, count] : {std::pair{"exact", report.exact_tokens()},
                                      {"session", report.session_tokens()},
                                      {"repaired", report.repaired_tokens()},
                                      {"probe", report.probe_tokens()},
                                      {"fresh", report.fresh_tokens()}}) {
    tokens_.Add({{"source", source}}).Increment(count);
  }
  if (report.has_session()) {
    session_tokens_.Add({{"event", "dropped"}}).Increment(report.session().dropped_tokens());
    session_tokens_.Add({{"event", "resumed"}}).Increment(report.session().resumed_tokens());
    session_tokens_.Add({{"event", "recalled"}}).Increment(report.session().recalled_tokens());
    session_tokens_.Add({{"event", "moved"}}).Increment(report.session().moved_tokens());
  }
  for (const auto& [stage, time] : {std::pair{"plan", report.plan_time()},
                                    {"queue", report.queue_time()},
                                    {"fetch", report.fetch_time()},
                                    {"compute", report.compute_time()}}) {
    ObserveSeconds(stages_, {{"stage", stage}}, FromProto(time));
  }
}

void CorrectorMetrics::CountLookup(const std::string& result) {
  lookups_.Add({{"result", result}}).Increment();
}

void CorrectorMetrics::CountBuild(bool succeeded) {
  builds_.Add({{"result", succeeded ? "ok" : "failed"}}).Increment();
}

void CorrectorMetrics::CountAudit(const std::string& method, double kl, const std::string& result) {
  const prometheus::Histogram::BucketBoundaries buckets{0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3};
  audit_kl_.Add({{"method", method}}, buckets).Observe(kl);
  audits_.Add({{"result", result}}).Increment();
}

void CorrectorMetrics::CountMovedOwner(const std::string& setting) {
  moved_owners_.Add({{"setting", setting}}).Increment();
}

void CorrectorMetrics::CountDroppedAudit() { audits_.Add({{"result", "dropped"}}).Increment(); }

void CorrectorMetrics::SetGauges(KvMemory& memory, size_t encode_queue, bool leased, int stores) {
  const double row = memory.pool().shape().token_bytes();
  const RowAllocator& rows = memory.pool().rows();
  bytes_.Add({{"place", "pool"}}).Set(row * (rows.capacity() - rows.available()));
  bytes_.Add({{"place", "exact_cache"}}).Set(row * memory.exact().rows());
  bytes_.Add({{"place", "repair_cache"}}).Set(row * memory.repaired().size());
  bytes_.Add({{"place", "chunk_cache"}}).Set(memory.chunks().size());
  bytes_.Add({{"place", "host_cache"}}).Set(memory.host_chunks().index().size());
  pool_rows_.Set(rows.capacity() - rows.available());
  encode_queue_.Set(encode_queue);
  stores_.Set(stores);
  leased_.Set(leased ? 1 : 0);
}

void CorrectorMetrics::SetSessionGauges(const SessionTable::Usage& usage, size_t page_bytes) {
  sessions_.Set(usage.sessions);
  session_rows_.Set(usage.live_rows);
  bytes_.Add({{"place", "recall_cache"}}).Set(page_bytes);
}

}  // namespace memshift
