// kernels/expert_ops.h says what these compute. None needs the host to know what the rows chose.
#pragma once

#include "kernels/cuda/bodies/body.h"
#include "kernels/expert_ops.h"

namespace memshift::gpu {

// RouteOp is ChooseExperts and then PlacePairs.
struct ChooseExperts : RouteOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {logits.rows, 1}; }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int /*column*/) const { Choose(row); }
};

// A "row" here is a pair or, behind those, the start of an expert. It counts the pairs before it.
struct PlacePairs : RouteOp {
  MEMSHIFT_HOST_DEVICE int count() const { return logits.rows * routes.chosen; }

  MEMSHIFT_HOST_DEVICE Extent extent() const { return {count() + routes.experts + 1, count()}; }
  MEMSHIFT_HOST_DEVICE float Add(int row, int other) const {
    const bool is_pair = row < count();
    const int expert = is_pair ? routes.choices[row] : row - count();
    return routes.choices[other] < expert + (is_pair && other < row ? 1 : 0) ? 1 : 0;
  }
  MEMSHIFT_HOST_DEVICE void Finish(int row, int column, float before) const {
    if (column != 0) return;
    const int place = static_cast<int>(before);
    (row < count() ? routes.places[row] : routes.starts[row - count()]) = place;
    if (row < count()) routes.pairs[place] = row;
  }
};

// A "row" here is one element of the result. It suits a few rows, and LaunchTiled more.
struct CodedProduct : CodedProductOp {
  MEMSHIFT_HOST_DEVICE Floats LoadIn(int row, int first) const {
    if (weights.order == nullptr) return Load(In(row) + first);
    Floats values;
    for (int i = 0; i < kPack; ++i) values.at[i] = ToFloat(In(row)[weights.order[first + i]]);
    return values;
  }
  MEMSHIFT_HOST_DEVICE int ExpertOf(int row) const {
    return routes.experts > 0 ? routes.ExpertAt(row) : 0;
  }
  MEMSHIFT_HOST_DEVICE void Put(int64_t row, int output, int64_t expert, float sum) const {
    if (weights.bias != nullptr) sum += ToFloat(weights.bias[expert * weights.outputs + output]);
    const int64_t at = row * out.columns + first_output + output;
    if (out.type == DataType::kBf16) {
      static_cast<Bf16*>(out.data)[at] = ToBf16(sum);
    } else {
      static_cast<float*>(out.data)[at] = sum;
    }
  }

  // A thread takes kStep inputs, so that a long sum has fewer threads to join.
  static constexpr int kStep = 2 * kCodeUnit;
  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {out.rows * weights.outputs, (weights.inputs + kStep - 1) / kStep};
  }
  MEMSHIFT_HOST_DEVICE float Add(int element, int column) const {
    const int row = element / weights.outputs;
    const int expert = ExpertOf(row);
    float sum = 0;
    for (int k = column * kStep; k < (column + 1) * kStep && k < weights.inputs; k += kPack) {
      const Floats values = LoadIn(row, k);
      Floats own;
      weights.Decode(expert, element % weights.outputs, k, own.at);
      for (int i = 0; i < kPack; ++i) sum += values.at[i] * own.at[i];
    }
    return sum;
  }
  MEMSHIFT_HOST_DEVICE void Finish(int element, int column, float sum) const {
    const int row = element / weights.outputs;
    if (column == 0) Put(row, element % weights.outputs, ExpertOf(row), sum);
  }
};

struct Combine : CombineOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {out.rows, out.columns / kPack}; }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int column) const {
    Floats sum{};
    for (int pair = row * routes.chosen; pair < (row + 1) * routes.chosen; ++pair)
      AddScaled(Load(in.Row(routes.places[pair]) + column * kPack), routes.weights[pair], sum);
    if (shared.data != nullptr)
      AddScaled(Load(shared.Row(row) + column * kPack), SharedWeight(row), sum);
    Store(sum, out.Row(row) + column * kPack);
  }
};

}  // namespace memshift::gpu
