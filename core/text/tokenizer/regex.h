#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

struct pcre2_real_code_8;

namespace memshift {

// A compiled Unicode pattern, such as one from tokenizer.json. Threads may share one.
class Regex {
 public:
  // With `takes_any_bytes`, a text need not be valid UTF-8, and its bad bytes match nothing.
  static absl::StatusOr<Regex> Compile(std::string_view pattern, bool takes_any_bytes = false);

  // Cuts valid UTF-8 at both ends of every match, and appends the pieces that are not empty.
  // With `drops_gaps`, those are only the matches.
  absl::Status Isolate(std::string_view text, std::vector<std::string_view>& pieces,
                       bool drops_gaps = false) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace memshift
