#pragma once

#include <functional>
#include <vector>

#include "services/common/gate.h"
#include "services/common/http_exchange.h"
#include "services/worker/dashboard/activity.h"

namespace memshift {

inline constexpr std::string_view kDashboardPath = "/dashboard";

// A page of what reuse has done for a tenant. The page itself is the same for all and needs no key;
// its script sends one for the data. Threads may share one.
class Dashboard {
 public:
  // Returns the answers of those that are up.
  using AskCorrectors = std::function<std::vector<v1::GetActivityResponse>(
      const Caller&, const v1::GetActivityRequest&)>;

  Dashboard(const Activity& activity, Gate& gate, AskCorrectors ask)
      : activity_(activity), gate_(gate), ask_(std::move(ask)) {}

  // For its path, and all below.
  absl::Status Serve(HttpExchange& http) const;

 private:
  OrderedJson Summary(const Caller& caller) const;
  absl::StatusOr<OrderedJson> Prompt(const Caller& caller, const std::string& id) const;

  const Activity& activity_;
  Gate& gate_;
  const AskCorrectors ask_;
};

}  // namespace memshift
