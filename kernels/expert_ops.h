// Products on coded weights, and the mixing of experts. A "pair" is a row with one of the experts
// that it has chosen, and is numbered row * chosen + j. Its "place" is its rank by expert.
#pragma once

#include <cmath>

#include "kernels/coded_weights.h"

namespace memshift {

struct Routes {
  MEMSHIFT_HOST_DEVICE int RowAt(int place) const { return pairs[place] / chosen; }
  MEMSHIFT_HOST_DEVICE int ExpertAt(int place) const { return choices[pairs[place]]; }

  int32_t* choices;  // [pairs]: the expert
  float* weights;    // [pairs]
  int32_t* places;   // [pairs]
  int32_t* pairs;    // [places]
  int32_t* starts;   // [experts + 1]: each one's first place
  int experts;       // 0 for a dense layer
  int chosen;
};

// Fills the routes. Each row takes the experts of its highest logits, the earlier winning a tie.
struct RouteOp {
  // Sets one row's choices and weights. They are different experts even if the logits are NaN.
  MEMSHIFT_HOST_DEVICE void Choose(int row) const {
    const float* own = logits.Row(row);
    int32_t* choices = routes.choices + row * routes.chosen;
    for (int j = 0; j < routes.chosen; ++j) {
      int best = -1;
      for (int expert = 0; expert < routes.experts; ++expert) {
        bool is_better = best < 0 || own[expert] > own[best];
        for (int i = 0; is_better && i < j; ++i) is_better = choices[i] != expert;
        if (is_better) best = expert;
      }
      choices[j] = best;
    }
    const float most = own[choices[0]];
    float total = 0;
    for (int i = 0; i < (among_chosen ? routes.chosen : routes.experts); ++i)
      total += expf(own[among_chosen ? choices[i] : i] - most);
    for (int j = 0; j < routes.chosen; ++j)
      routes.weights[row * routes.chosen + j] = expf(own[choices[j]] - most) / total;
  }

  MatrixView<const float> logits;  // [rows, at least experts]
  Routes routes;
  bool among_chosen;  // The weights are a softmax over those, and otherwise over all experts.
};

// out[r][first_output + o] = in[r] . weights[o] + bias[o]. With routes, r is a place, and has its
// expert's weights.
struct CodedProductOp {
  MEMSHIFT_HOST_DEVICE const Bf16* In(int row) const {
    return in.Row(gathers ? routes.RowAt(row) : row);
  }

  CodedMatrix weights;
  MatrixView<const Bf16> in;
  NumberView out;
  int first_output = 0;
  Routes routes{};
  bool gathers = false;  // `in` has the rows, and not the places.
};

// out[row] = the sum over its pairs of weight * in[place], and the shared expert's part
struct CombineOp {
  MEMSHIFT_HOST_DEVICE float SharedWeight(int row) const {
    return 1 / (1 + expf(-logits.Row(row)[routes.experts]));
  }

  Routes routes;
  MatrixView<const Bf16> in;
  MatrixView<Bf16> out;
  MatrixView<const Bf16> shared{};   // as `out`, or empty
  MatrixView<const float> logits{};  // [rows, experts + 1], with `shared`
};

}  // namespace memshift
