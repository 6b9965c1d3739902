#pragma once

#include <prometheus/counter.h>
#include <prometheus/family.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>

#include <string>

#include "core/session/table.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

// What metrics and reports call a failed chunk lookup.
std::string FaultName(const absl::Status& status);

// docs/reference/flags.md lists these. Threads may share one.
class CorrectorMetrics {
 public:
  explicit CorrectorMetrics(prometheus::Registry& registry);

  void CountPrefill(const absl::Status& status);
  void CountReport(const v1::PrefillReport& report);
  void CountLookup(const std::string& result);
  void CountBuild(bool succeeded);
  void CountAudit(const std::string& method, double kl, const std::string& result);
  void CountMovedOwner(const std::string& setting);
  void CountDroppedAudit();
  void SetGauges(KvMemory& memory, size_t encode_queue, bool leased, int stores);
  prometheus::Gauge& running_prefills() { return running_prefills_; }
  prometheus::Gauge& learned_bytes() { return learned_bytes_; }
  void SetSessionGauges(const SessionTable::Usage& usage, size_t page_bytes);

 private:
  prometheus::Family<prometheus::Counter>& prefills_;
  prometheus::Family<prometheus::Counter>& tokens_;
  prometheus::Family<prometheus::Counter>& lookups_;
  prometheus::Family<prometheus::Counter>& builds_;
  prometheus::Family<prometheus::Histogram>& stages_;
  prometheus::Family<prometheus::Gauge>& bytes_;
  prometheus::Family<prometheus::Counter>& audits_;
  prometheus::Family<prometheus::Counter>& moved_owners_;
  prometheus::Family<prometheus::Histogram>& audit_kl_;
  prometheus::Gauge& encode_queue_;
  prometheus::Gauge& leased_;
  prometheus::Gauge& stores_;
  prometheus::Gauge& running_prefills_;
  prometheus::Gauge& learned_bytes_;
  prometheus::Gauge& sessions_;
  prometheus::Gauge& session_rows_;
  prometheus::Gauge& pool_rows_;
  prometheus::Family<prometheus::Counter>& session_tokens_;
};

}  // namespace memshift
