#include "services/corrector/planner.h"

#include <algorithm>

namespace memshift {
namespace {

// The store counts as slow only if so many reads in a row have been.
constexpr size_t kJudgedFetches = 8;
// Smaller differences are within the noise of one call.
constexpr double kLeastFetchLoss = 0.01;

}  // namespace

void Planner::LearnPrefill(const PrefillReport& report) {
  const int computed = report.fresh_tokens + report.probe_tokens;
  const int tokens =
      report.exact_tokens + report.session_tokens + report.repaired_tokens + computed;
  (report.repaired_tokens > 0 ? repairing_ : plain_)
      .Add(PrefillWork(config_, computed, tokens), report.compute_time);
}

void Planner::LearnFetch(int tokens, absl::Duration time) {
  if (tokens == 0) return;
  const MutexLock lock(mutex_);
  fetch_rates_.push_back(absl::ToDoubleSeconds(time) / tokens);
  if (fetch_rates_.size() > kJudgedFetches) fetch_rates_.pop_front();
}

std::optional<double> Planner::SecondsToCompute(const Outlook& outlook) const {
  const double work =
      PrefillWork(config_, outlook.tokens - outlook.cached - outlook.spared, outlook.tokens);
  const auto plain = SecondsFor(plain_.points(), work);
  const auto repairing = SecondsFor(repairing_.points(), work);
  return repairing && (outlook.spared > 0 || !plain) ? repairing : plain;
}

bool Planner::FetchPays(int tokens, int prompt_tokens, double ratio) const {
  const auto computing = SecondsToCompute({prompt_tokens, prompt_tokens - tokens});
  const MutexLock lock(mutex_);
  return !computing || fetch_rates_.size() < kJudgedFetches ||
         tokens * std::ranges::min(fetch_rates_) < *computing * (1 - ratio) + kLeastFetchLoss;
}

}  // namespace memshift
