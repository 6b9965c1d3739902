#include "tests/kernels/device_test.h"

namespace memshift {
namespace {

using RecurrentOps = DeviceTest;
TEST_ON_EVERY_BACKEND(RecurrentOps);

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

// One token of one key head. `op` is of host memory.
void StepPlainly(const RecurOp& op, int row, int key_head, std::vector<double>& state,
                 double* out) {
  const RecurrentShape& shape = op.shape;
  const int channels = shape.channels();
  std::vector<double> inputs(state.begin(), state.begin() + shape.MatrixAt(0));
  for (int i = 0; i < channels; ++i)
    inputs.push_back(Value(op.mixed.Row(row)[key_head * channels + i]));
  std::copy(inputs.begin() + channels, inputs.end(), state.begin());
  std::vector<double> mixed(channels);
  for (int i = 0; i < inputs.size(); ++i)
    mixed[i % channels] +=
        inputs[i] * op.taps[i / channels * op.mixed.columns + key_head * channels + i % channels];
  for (double& value : mixed) value *= Logistic(value);
  double* const query = mixed.data();
  double* const key = query + shape.key_dim;
  for (double* const side : {query, key}) {
    const double length = std::sqrt(std::inner_product(side, side + shape.key_dim, side, 1e-6));
    for (int i = 0; i < shape.key_dim; ++i) side[i] /= length;
  }
  for (int j = 0; j < shape.group() * shape.value_dim; ++j) {
    const int head = key_head * shape.group() + j / shape.value_dim;
    const float* const rates = op.rates.Row(row);
    const double kept =
        std::pow(1 + std::exp(rates[shape.value_heads + head] + op.biases[head]), op.decays[head]);
    double* const column = &state[shape.MatrixAt(j / shape.value_dim) + j % shape.value_dim];
    double error = key[shape.key_dim + j];
    for (int i = 0; i < shape.key_dim; ++i) error -= (column[i * shape.value_dim] *= kept) * key[i];
    for (int i = 0; i < shape.key_dim; ++i) {
      column[i * shape.value_dim] += Logistic(rates[head]) * key[i] * error;
      out[j] += column[i * shape.value_dim] * query[i] / std::sqrt(shape.key_dim);
    }
  }
}

TEST_P(RecurrentOps, EachSpanGoesOnFromItsStateAndWritesOnlyItsOwn) {
  for (const RecurrentShape shape : {RecurrentShape{4, 8, 24, 88, 4}, {2, 2, 128, 128, 2}}) {
    constexpr int kPlanes = 4;
    constexpr int kPiece = 32;
    constexpr int kRows = 82;
    const int key_heads = shape.key_heads / 2;
    const int rows = 2 * key_heads * shape.state_floats() / (kPlanes * kPiece) + 1;
    // In place with fewer rows than taps; from zeros with writes at both ends; and one token short.
    const std::vector<RecurrentSpan> spans{
        {0, 2, 0, 1, {{2, 0}}},
        {2, 72, RecurrentSpan::kZeros, 3, {{2, rows}, {37, 2 * rows}, {72, 3 * rows}}},
        {72, kRows, 4 * rows, 2, {{73, 5 * rows}, {kRows - 1, 4 * rows}}}};
    const auto slots = Scattered(6 * rows, 7 * rows);
    auto pool = RandomFloats(kPlanes * 7 * rows * 2 * kPiece, 0.3);
    const auto mixed = Random(kRows * shape.mixed_width());
    const auto rates = RandomFloats(kRows * 2 * shape.value_heads, 2);
    const auto taps = RandomFloats(shape.taps * shape.mixed_width(), 0.5);
    const auto biases = RandomFloats(shape.value_heads);
    auto decays = RandomFloats(shape.value_heads, 0.3);
    for (float& decay : decays) decay = -decay * decay;
    const RecurOp host{
        {mixed.data(), kRows, shape.mixed_width()},
        {rates.data(), kRows, 2 * shape.value_heads},
        taps.data(),
        decays.data(),
        biases.data(),
        spans.data(),
        3,
        {pool.data(), slots.data(), rows, 7 * rows, 2, kPiece, key_heads, shape.state_floats(), 1},
        shape};
    RecurOp op = host;
    op.mixed.data = Upload(mixed);
    op.rates.data = Upload(rates);
    op.taps = Upload(taps);
    op.decays = Upload(decays);
    op.biases = Upload(biases);
    op.spans = Upload(spans);
    op.states.pool = Upload(pool);
    op.states.slots = Upload(slots);
    op.scratch = {Upload(std::vector<float>(mixed.size())), kRows, shape.mixed_width()};
    op.out = {Upload(Random(kRows * shape.value_width())), kRows, shape.value_width()};
    Execute(op);

    std::vector<double> out(kRows * shape.value_width());
    for (const RecurrentSpan& span : spans) {
      for (int head = 0; head < shape.key_heads; ++head) {
        std::vector<double> state(shape.state_floats());
        for (int i = 0; span.from >= 0 && i < state.size(); ++i)
          state[i] = *host.states.At(span.from, head, i);
        for (int row = span.first_row; row <= span.end_row; ++row) {
          for (const auto& write : std::span(span.writes, span.write_count)) {
            for (int i = 0; write.end_row == row && i < state.size(); ++i)
              *host.states.At(write.to, head, i) = state[i];
          }
          if (row < span.end_row)
            StepPlainly(host, row, head, state,
                        &out[(row * shape.value_heads + head * shape.group()) * shape.value_dim]);
        }
      }
    }
    EXPECT_TRUE(AllClose(Download(op.out.data, out.size()), out, kBf16Step, 5e-5)) << shape.key_dim;
    EXPECT_TRUE(AllClose(Download(op.states.pool, pool.size()), Values(pool), 1e-3, 2e-4))
        << shape.key_dim;
  }
}

TEST_P(RecurrentOps, AGateScalesEachHeadAndWithAWeightNormalizesIt) {
  for (const int width : {8, 88, 256}) {
    for (const bool normalizes : {false, true}) {
      const auto start = Random(301 * width);
      const auto gates = Random(start.size(), 40);
      const auto weight = Random(width);
      std::vector<double> expected = Values(start);
      for (size_t row = 0; row < expected.size(); row += width) {
        double* const head = &expected[row];
        const double size =
            std::sqrt(std::inner_product(head, head + width, head, 0.0) / width + 0.5);
        for (int i = 0; i < width; ++i) {
          const double gate = Value(gates[row + i]);
          head[i] *= Logistic(gate) * (normalizes ? gate * Value(weight[i]) / size : 1);
        }
      }
      Bf16* const heads = Upload(start);
      Execute(
          GateOp{{heads, 301, width}, Upload(gates), normalizes ? Upload(weight) : nullptr, 0.5F});
      EXPECT_TRUE(AllClose(Download(heads, start.size()), expected, 1.1 * kBf16Step)) << width;
    }
  }
}

}  // namespace
}  // namespace memshift
