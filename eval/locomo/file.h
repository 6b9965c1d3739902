// LoCoMo (Maharana et al., ACL 2024) as its authors publish it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "eval/harness/f1.h"

namespace memshift {

struct Remark {
  std::string speaker;
  std::string text;
};

struct LocomoSession {
  std::string time;
  std::vector<Remark> turns;
  std::string summary;               // may be empty
  std::vector<Remark> observations;  // each about its speaker
};

struct LocomoQuestion {
  std::string text;
  std::string answer;
  Category category;
};

struct LocomoConversation {
  std::string id;
  std::vector<LocomoSession> sessions;
  std::vector<LocomoQuestion> questions;  // without the adversarial ones
};

// An error names the place.
absl::StatusOr<std::vector<LocomoConversation>> ParseLocomo(std::string_view text);

}  // namespace memshift
