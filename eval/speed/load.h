#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>
#include "absl/status/statusor.h"
#include "absl/time/time.h"

#include "client/cpp/endpoint.h"

namespace memshift {

// What a ghz configuration asks for.
struct LoadPlan {
  // Reads ghz's JSON. A setting or a template that this does not follow is refused by name.
  static absl::StatusOr<LoadPlan> Read(const std::string& path);

  std::string name;
  std::string host;
  std::string method;  // as gRPC names it
  bool streams = false;
  bool insecure = false;
  int concurrency = 0;
  int connections = 0;
  absl::Duration timeout;
  std::vector<std::string> requests;  // serialized
};

// Makes the plan's calls, and returns their rate, percentiles and errors by code.
absl::StatusOr<nlohmann::ordered_json> MeasureLoad(const LoadPlan& plan, const Endpoint& server);

std::string FormatLoad(const nlohmann::ordered_json& results);

}  // namespace memshift
