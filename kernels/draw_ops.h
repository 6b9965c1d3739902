// Sampling on the device, which spares a decode step the download of its logits.
#pragma once

#include "kernels/ops.h"

namespace memshift {

// A token's weight is exp((logit - the row's largest) / temperature).
struct DrawRow {
  uint64_t seed = 0;
  float temperature = 0;   // 0 takes the first of the likeliest, and weighs as 1 does.
  float least_weight = 0;  // of those that count in Drawn::total_weight
};

struct Drawn {
  int32_t token;
  float largest_logit;
  float weight;
  // Of the tokens that are likelier.
  float likelier;
  float likelier_weight;
  float total_weight;  // NaN if a logit is
};

// Draws a token of each row in proportion to its weight, from the whole vocabulary.
struct DrawOp {
  static constexpr int kColumns = 1024;
  struct Candidate {
    int32_t token;
    float score;
    float largest_logit;
  };

  MatrixView<const float> logits;
  const DrawRow* rows;
  Candidate* scratch;  // [rows, kColumns]
  Drawn* out;          // [rows]
};

}  // namespace memshift
