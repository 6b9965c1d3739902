// Layers that mix tokens through a state of fixed size, by the gated delta rule.
#pragma once

#include <cmath>

#include "kernels/ops.h"

namespace memshift {

// A key head serves group() value heads. Its "channels" are its query, its key and their values.
// Its state is floats: the channels' latest inputs as [taps - 1, channels], oldest first, and then
// a matrix [key_dim, value_dim] for each value head.
struct RecurrentShape {
  static constexpr int kMostKeyDim = 128;
  static constexpr int kMostTaps = 8;

  MEMSHIFT_HOST_DEVICE int group() const { return value_heads / key_heads; }
  MEMSHIFT_HOST_DEVICE int channels() const { return 2 * key_dim + group() * value_dim; }
  MEMSHIFT_HOST_DEVICE int mixed_width() const { return key_heads * channels(); }
  MEMSHIFT_HOST_DEVICE int value_width() const { return value_heads * value_dim; }
  MEMSHIFT_HOST_DEVICE int MatrixAt(int member) const {
    return (taps - 1) * channels() + member * key_dim * value_dim;
  }
  MEMSHIFT_HOST_DEVICE int state_floats() const { return MatrixAt(group()); }

  int key_heads = 0;
  int value_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int taps = 0;  // of the convolution
};

// A sequence's state lies in rows of the KV pool, so that it is admitted, cached and sent as KV is.
// The bytes of one KV head, taken as [layer][side][row], hold the states of its share of the key
// heads, as [recurrent layer][key head]. So any split by KV heads also splits the state.
struct StateRows {
  // A float of a key head's state. The `piece` floats from a multiple of that are contiguous.
  MEMSHIFT_HOST_DEVICE float* At(int first_slot, int key_head, int index) const {
    const int at = Offset(key_head, index);
    const int64_t plane = at / piece / rows;
    const int64_t row = plane * capacity + slots[first_slot + at / piece % rows];
    return pool + (row * kv_heads + key_head / key_heads) * piece + at % piece;
  }
  MEMSHIFT_HOST_DEVICE int Offset(int key_head, int index) const {
    return (layer * key_heads + key_head % key_heads) * head_floats + index;
  }

  float* pool;
  const int32_t* slots;  // `rows` for each state of the pass
  int rows;
  int capacity;  // of the pool
  int kv_heads;
  int piece;      // floats in one head of one row
  int key_heads;  // for each KV head
  int head_floats;
  int layer;  // among the recurrent ones
};

// One sequence's rows. A state is named by its start in StateRows::slots.
struct RecurrentSpan {
  static constexpr int kMostWrites = 3;
  static constexpr int32_t kZeros = -1;

  struct Write {
    int32_t end_row;  // It gets the state from before this row.
    int32_t to;       // The last may be `from`.
  };

  int32_t first_row;
  int32_t end_row;
  int32_t from;
  int32_t write_count;
  Write writes[kMostWrites];  // by rising row
};

// For each token, [q, k, v] = SiLU(a causal convolution of `mixed`), with q and k of length 1:
//   S = exp(decay * softplus(a + bias)) * S
//   S = S + sigmoid(b) * k * transpose(v - transpose(S) * k)
//   out = transpose(S) * q / sqrt(key_dim)
struct RecurOp {
  static constexpr float kLengthEpsilon = 1e-6F;

  // The two factors that S and its change get.
  MEMSHIFT_HOST_DEVICE float Kept(int row, int head) const {
    const float a = rates.Row(row)[shape.value_heads + head] + biases[head];
    return expf(decays[head] * (a > 20 ? a : log1pf(expf(a))));
  }
  MEMSHIFT_HOST_DEVICE float Written(int row, int head) const {
    return 1 / (1 + expf(-rates.Row(row)[head]));
  }

  MatrixView<const Bf16> mixed;   // [rows, key_heads * channels]
  MatrixView<const float> rates;  // [rows, 2 * value_heads]: each b, and then each a
  const float* taps;              // [taps, key_heads * channels], the oldest token's first
  const float* decays;            // [value_heads], negative
  const float* biases;            // [value_heads]
  const RecurrentSpan* spans;     // They cover the rows, in order.
  int span_count;
  StateRows states;
  RecurrentShape shape;
  MatrixView<float> scratch;  // as `mixed`
  MatrixView<Bf16> out;       // [rows, value_heads * value_dim]
};

// A "row" here is one head of one token. In place: with a weight,
// heads = RMSNorm(heads) * weight * SiLU(gates), and otherwise heads = heads * sigmoid(gates).
struct GateOp {
  MatrixView<Bf16> heads;
  const Bf16* gates;   // of the same shape
  const Bf16* weight;  // [columns], or null
  float epsilon;
};

}  // namespace memshift
