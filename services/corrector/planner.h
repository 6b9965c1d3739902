#pragma once

#include <deque>
#include <optional>

#include "core/reuse/prefill.h"
#include "services/common/costs.h"

namespace memshift {

// What is left to do for a prompt once its chunks are at hand.
struct Outlook {
  int tokens = 0;
  int cached = 0;  // the first ones
  int spared = 0;  // that chunks stand in for
  bool is_exact = true;
};

// What this corrector's computing and fetching have been measured to cost. Threads may share one.
class Planner {
 public:
  explicit Planner(const ModelConfig& config) : config_(config) {}

  void LearnPrefill(const PrefillReport& report);
  void LearnFetch(int tokens, absl::Duration time);

  // Nothing until a prompt of about that size has been computed.
  std::optional<double> SecondsToCompute(const Outlook& outlook) const;
  // Whether to read so many tokens' chunks from the store. They would spare all but `ratio` of
  // them.
  bool FetchPays(int tokens, int prompt_tokens, double ratio) const;

 private:
  const ModelConfig& config_;
  CostCurve plain_;
  CostCurve repairing_;  // by the tokens that are computed beside the repair

  mutable Mutex mutex_;
  std::deque<double> fetch_rates_ GUARDED_BY(mutex_);  // the latest, in seconds a token
};

}  // namespace memshift
