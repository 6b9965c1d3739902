#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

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

}  // namespace memshift
