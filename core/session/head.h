// IntentKV's learned head. With k_j and m the means of K_j and M over layers and heads:
//   phi_j = [k_j | m | k_j * m | rule_j]
//   c_j   = attention from phi_j to the latest message's k rows: 4 heads of 32
//   s_j   = rule_j + alpha * MLP([phi_j | c_j])                   256 wide, GELU
// docs/reference/formats.md gives its file.
#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "core/model/model.h"

namespace memshift {

struct HeadInputs {
  std::vector<float> keys;         // [candidates, head_dim]
  std::vector<float> intent;       // [head_dim]
  std::vector<float> rule;         // [candidates]
  std::vector<float> latest_keys;  // [at least 1, head_dim]
};

// Immutable.
class RetentionHead {
 public:
  // Refuses a head that was trained for another model.
  static absl::StatusOr<std::unique_ptr<RetentionHead>> Load(const std::filesystem::path& path,
                                                             const Model& model);

  // On the host. Call it from a scheduler's task: a second team of threads would slow the first.
  std::vector<float> Score(const HeadInputs& inputs) const;

 private:
  struct Linear {
    // `in` is [rows, inputs].
    std::vector<float> Apply(const std::vector<float>& in) const;

    std::vector<float> weight;  // [outputs, inputs]
    std::vector<float> bias;    // [outputs]
  };

  Linear query_;
  Linear key_;
  Linear value_;
  Linear hidden_;
  Linear output_;
  float alpha_ = 0;
};

}  // namespace memshift
