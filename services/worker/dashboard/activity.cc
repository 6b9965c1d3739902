#include "services/worker/dashboard/activity.h"

#include "absl/time/clock.h"
#include "core/reuse/answer_guard.h"
#include "services/common/durations.h"
#include "services/worker/api/reply_parts.h"

namespace memshift {
namespace {

constexpr size_t kRecentRequests = 50;
// In a shorter pass, reading the weights is most of the time.
constexpr int kLeastPlainTokens = 128;

}  // namespace

void Activity::Add(const std::string& tenant, const AnswerReport& report) {
  const v1::PrefillReport& prefill = report.prompt.prefill;
  OrderedJson request{{"time", absl::ToUnixMillis(absl::Now())},
                      {"prompt_id", prefill.prompt_id()},
                      {"prompt_tokens", report.prompt.tokens},
                      {"cached_tokens", report.CachedTokens()},
                      {"report", ReuseReport(report)}};
  if (prefill.has_fallback()) request["report"]["fallback"].erase("detail");

  const MutexLock lock(mutex_);
  Tenant& own = tenants_[tenant];
  own.recent.push_front(std::move(request));
  if (own.recent.size() > kRecentRequests) own.recent.pop_back();
  ++own.requests;
  own.prompt_tokens += report.prompt.tokens;
  own.cached_tokens += report.CachedTokens();
  own.guarded += prefill.guard().steps().empty() ? 0 : 1;
  // An engine that had to prefill by itself does not say how long that took.
  if (!prefill.has_compute_time()) {
    own.untimed_tokens += report.prompt.tokens;
    return;
  }
  own.spent += FromProto(prefill.fetch_time()) + FromProto(prefill.compute_time());
  for (const v1::GuardStep& step : prefill.guard().steps()) {
    // With an outside engine, the corrector takes every step within its own time.
    if (!report.prompt.loaded_tokens && step.reason() != GuardStep::kUnclearChoice)
      own.untimed_tokens += step.tokens();
  }
  if (prefill.repaired_tokens() + prefill.probe_tokens() == 0 && prefill.guard().steps().empty() &&
      prefill.fresh_tokens() >= kLeastPlainTokens) {
    own.plain_time += FromProto(prefill.compute_time());
    own.plain_tokens += prefill.fresh_tokens();
  }
}

OrderedJson Activity::Of(const std::string& tenant) const {
  const MutexLock lock(mutex_);
  const auto found = tenants_.find(tenant);
  const Tenant none;
  const Tenant& own = found == tenants_.end() ? none : found->second;
  OrderedJson json{{"requests", own.requests},           {"prompt_tokens", own.prompt_tokens},
                   {"cached_tokens", own.cached_tokens}, {"guarded_requests", own.guarded},
                   {"saved_seconds", nullptr},           {"recent", own.recent}};
  if (own.plain_tokens > 0) {
    const absl::Duration token = own.plain_time / own.plain_tokens;
    json["saved_seconds"] =
        absl::ToDoubleSeconds(token * (own.prompt_tokens - own.untimed_tokens) - own.spent);
  }
  return json;
}

}  // namespace memshift
