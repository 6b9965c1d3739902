// Short forms for declaring Prometheus metrics. Names get the prefix "memshift_".
#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <string>

#include "absl/time/time.h"

namespace memshift {

inline auto& Counters(prometheus::Registry& registry, const std::string& name, const char* help) {
  return prometheus::BuildCounter().Name("memshift_" + name).Help(help).Register(registry);
}

inline auto& Gauges(prometheus::Registry& registry, const std::string& name, const char* help) {
  return prometheus::BuildGauge().Name("memshift_" + name).Help(help).Register(registry);
}

inline auto& Histograms(prometheus::Registry& registry, const std::string& name, const char* help) {
  return prometheus::BuildHistogram().Name("memshift_" + name).Help(help).Register(registry);
}

inline void ObserveSeconds(prometheus::Family<prometheus::Histogram>& family,
                           const prometheus::Labels& labels, absl::Duration time) {
  const prometheus::Histogram::BucketBoundaries buckets{0.001, 0.003, 0.01, 0.03, 0.1, 0.3,
                                                        1,     3,     10,   30,   100};
  family.Add(labels, buckets).Observe(absl::ToDoubleSeconds(time));
}

}  // namespace memshift
