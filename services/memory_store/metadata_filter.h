#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "absl/status/statusor.h"

namespace memshift {

// Fields that a note's metadata must have, with equal values. 9 equals 9.0, but not "9".
class MetadataFilter {
 public:
  // An empty text lets every note pass.
  static absl::StatusOr<MetadataFilter> Parse(const std::string& text);

  bool empty() const { return wanted_.empty(); }
  bool Passes(const std::string& metadata) const;

 private:
  nlohmann::json::object_t wanted_;
};

}  // namespace memshift
