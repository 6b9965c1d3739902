// Measured times, from which the planner tells which way to serve a prompt is the quickest.
#pragma once

#include <map>
#include <optional>

#include "absl/time/time.h"
#include "base/mutex.h"
#include "core/model/config.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

using CostPoints = google::protobuf::RepeatedPtrField<v1::CostPoint>;

// Less than this takes as long as this.
inline constexpr int kLeastAmount = 8;

// Of computing a prompt's last `tokens`, in tokens that attend to nothing.
double PrefillWork(const ModelConfig& config, double tokens, double prompt_tokens);

// On the line through the points. Nothing if they are none, or all far larger than `amount`.
std::optional<double> SecondsFor(const CostPoints& points, double amount);

// For each power of two, the best time that work of about that amount has taken. Other work only
// ever adds time, so the best is what two ways can be compared by, even if one was last tried at a
// busy moment. Threads may share one.
class CostCurve {
 public:
  void Add(double amount, absl::Duration time);
  void Clear();
  CostPoints points() const;

 private:
  mutable Mutex mutex_;
  std::map<int, v1::CostPoint> by_size_ GUARDED_BY(mutex_);
};

}  // namespace memshift
