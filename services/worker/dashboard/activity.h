#pragma once

#include <deque>
#include <map>
#include <string>

#include "base/mutex.h"
#include "core/text/chat/ordered_json.h"
#include "services/worker/answer.h"

namespace memshift {

// Each tenant's totals and last requests. It has counts and times, and no text and no user's name.
// Threads may share one.
class Activity {
 public:
  void Add(const std::string& tenant, const AnswerReport& report);
  OrderedJson Of(const std::string& tenant) const;

 private:
  struct Tenant {
    int64_t requests = 0;
    int64_t prompt_tokens = 0;
    int64_t cached_tokens = 0;
    int64_t guarded = 0;         // requests in which the guard stepped in
    absl::Duration spent;        // on fetching and computing
    int64_t untimed_tokens = 0;  // computed outside that time, as by the guard
    // Of the long prefills that repaired nothing. They give the cost of a token.
    absl::Duration plain_time;
    int64_t plain_tokens = 0;
    std::deque<OrderedJson> recent;  // the newest first
  };

  mutable Mutex mutex_;
  std::map<std::string, Tenant> tenants_ GUARDED_BY(mutex_);
};

}  // namespace memshift
