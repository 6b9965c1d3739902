#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "nlohmann/json_fwd.hpp"

namespace memshift {

// `from` must not be empty.
std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to);

// The "normalizer" stage of tokenizer.json.
class Normalizer {
 public:
  static absl::StatusOr<Normalizer> Parse(const nlohmann::json& stage);

  // Text that `continues` earlier text gets nothing prepended.
  std::string Apply(std::string_view text, bool continues) const;

 private:
  struct Step {
    enum Kind { kNfc, kPrepend, kReplace };

    Kind kind;
    std::string content;
    std::string pattern;
  };

  std::vector<Step> steps_;
};

}  // namespace memshift
