#include "core/model/weights/ggml_blocks.h"
#include "core/model/weights/linear.h"
#include "core/model/weights/scale_search.h"
#include "tests/kernels/device_test.h"
#include "tests/support/random_model.h"

namespace memshift {
namespace {

constexpr Coding kCodings[] = {{},
                               {2, 0, 256, 16, false, true},
                               {3, 4, 256, 16},
                               {4, 8, 32},
                               {4, 0, 256, 32, false, true},
                               {4, 8, 128, 0, false, true},
                               {4, 0, 32, 0, true},
                               {5, 16, 32},
                               {6, 32, 256, 16},
                               {8, 128, 48},
                               {8, 0, 128, 0, true}};

class CodedOps : public DeviceTest {
 protected:
  // Its weights are about 1 in size, though its scales may be far below a half's range.
  Weights RandomWeights(const Coding& coding, int rows, int columns) {
    Weights weights = Weights::Zeros(coding, rows, columns);
    weights.values = Random(weights.values.size());
    for (uint8_t& code : weights.codes) code = random_() % (1 << coding.bits);
    const float top = std::abs(coding.Level((1 << coding.bits) - 2)) * (coding.group > 0 ? 60 : 1);
    weights.scales = RandomFloats(weights.scales.size(), 1 / top);
    weights.minima = RandomFloats(weights.minima.size(), coding.group > 0 ? 0.02 : 1);
    for (auto* array : {&weights.factors, &weights.shares}) {
      for (int8_t& value : *array) value = random_() % 127 - 63;
    }
    weights.bias = Random(rows);
    return weights;
  }

  CodedMatrix OnDevice(const Weights& weights, int experts = 1) {
    return kept_
        .emplace_back(
            Must(CodedWeights::Upload(device(), weights, backend_->traits().panel_width, experts)))
        .view;
  }

  static double Product(const Weights& plain, int output, const Bf16* in) {
    double sum = Value(plain.bias[output]);
    for (int k = 0; k < plain.columns; ++k)
      sum += Value(in[k]) * Value(plain.values[output * plain.columns + k]);
    return sum;
  }

  std::vector<CodedWeights> kept_;
};
TEST_ON_EVERY_BACKEND(CodedOps);

TEST(Coding, HasTheLevelsOfTheFloatFormats) {
  const Coding small{.bits = 4, .is_float = true};
  const float levels[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
  for (int code = 0; code < 16; ++code)
    EXPECT_EQ(small.Level(code), levels[code % 8] * (code < 8 ? 1 : -1));
  const Coding large{.bits = 8, .is_float = true};
  EXPECT_EQ(large.Level(1), 0x1p-9F);
  EXPECT_EQ(large.Level(0x38), 1);
  EXPECT_EQ(large.Level(0xfe), -448);
}

TEST_P(CodedOps, EmbedDecodesEachTokensRow) {
  for (const Coding& coding : kCodings) {
    const Weights weights = RandomWeights(coding, 50, 584);
    const Weights plain = weights.Decoded();
    const auto tokens = Scattered(19, 50);
    std::vector<double> expected;
    for (const Bf16 value : plain.Rows(tokens).values) expected.push_back(3 * Value(value));
    float* hidden = Upload(RandomFloats(expected.size()));
    Execute(EmbedOp{OnDevice(weights), Upload(tokens), {hidden, 19, 584}, 3});
    EXPECT_TRUE(AllClose(Download(hidden, expected.size()), expected, 2 * kBf16Step, 0.01))
        << coding.bits;
  }
}

TEST_P(CodedOps, AProductMatchesPlainSumsAndLeavesOtherColumnsAlone) {
  for (const Coding& coding : kCodings) {
    for (const auto& [rows, outputs, inputs] :
         {std::tuple{1, 99, 520}, {3, 8, 40}, {19, 70, 520}, {301, 33, 72}}) {
      Weights weights = RandomWeights(coding, outputs, inputs);
      if (coding.block == 128) weights.order = Scattered(inputs, inputs);
      const Weights plain = weights.Decoded();
      const auto in = Random(rows * inputs, 1 / std::sqrt(inputs));
      const auto before = RandomFloats(rows * (outputs + 9));
      std::vector<double> expected = Values(before);
      for (int i = 0; i < rows * outputs; ++i)
        expected[i / outputs * (outputs + 9) + 8 + i % outputs] =
            Product(plain, i % outputs, &in[i / outputs * inputs]);
      float* out = Upload(before);
      Execute(CodedProductOp{OnDevice(weights),
                             {Upload(in), rows, inputs},
                             MatrixView<float>{out, rows, outputs + 9},
                             8});
      EXPECT_TRUE(AllClose(Download(out, expected.size()), expected, 0, 0.03))
          << coding.bits << " bits, rows " << rows;
    }
  }
}

TEST_P(CodedOps, RoundedInputsGiveNearlyTheSameSumsAndKeepANan) {
  for (Coding coding : {Coding{4, 8, 32},
                        {4, 0, 256, 32, false, true},
                        {5, 16, 32},
                        {6, 32, 256, 16},
                        {8, 128, 32}}) {
    coding.rounds_inputs = true;
    for (const int rows : {1, 2, 3, 4, 5, 19, 301}) {
      constexpr int kOutputs = 41, kInputs = 288;
      const Weights weights = RandomWeights(coding, kOutputs, kInputs);
      const Weights plain = weights.Decoded();
      auto in = Random(rows * kInputs, 1 / std::sqrt(kInputs));
      std::fill_n(in.begin(), kCodeUnit, Bf16{});
      std::vector<double> expected(rows * kOutputs);
      for (size_t i = 0; i < expected.size(); ++i)
        expected[i] = Product(plain, i % kOutputs, &in[i / kOutputs * kInputs]);
      CodedProductOp op{OnDevice(weights),
                        {Upload(in), rows, kInputs},
                        MatrixView<float>{Upload(RandomFloats(expected.size())), rows, kOutputs}};
      const auto run = [&] {
        Execute(op);
        return Download(static_cast<float*>(op.out.data), expected.size());
      };
      EXPECT_TRUE(AllClose(run(), expected, 0, 0.05)) << coding.bits << " bits, rows " << rows;
      in.back() = Bf16{0x7fc0};
      op.in.data = Upload(in);
      EXPECT_TRUE(std::isnan(run().back()));
    }
  }
}

TEST_P(CodedOps, SearchedScalesErrLessThanThoseOfTheExtremes) {
  Weights plain = Weights::Plain(Random(64 * 512, 0.02), 512);
  std::fill_n(plain.values.begin(), kCodeUnit, Bf16{});
  const auto error = [&](const Weights& coded) {
    double squares = 0;
    for (size_t i = 0; i < coded.codes.size(); ++i)
      squares += std::pow(
          coded.scales[i / kCodeUnit] * coded.coding.Level(coded.codes[i]) - Value(plain.values[i]),
          2);
    return squares;
  };
  EXPECT_LT(error(QuantizeBySearch(8, plain)), 0.85 * error(QuantizeAs(GGML_TYPE_Q8_0, plain)));
  EXPECT_LT(error(QuantizeBySearch(5, plain)), 0.9 * error(QuantizeAs(GGML_TYPE_Q5_0, plain)));
}

TEST_P(CodedOps, EachRowGetsTheWeightedSumOfItsBestExperts) {
  constexpr int kExperts = 7, kChosen = 3, kWidth = 72;
  const Weights weights = RandomWeights({4, 8, 32}, kExperts * kWidth, kWidth);
  const Weights plain = weights.Decoded();
  for (const int rows : {1, 19, 400}) {
    const bool among_chosen = rows > 19;
    const auto in = Random(rows * kWidth, 0.1);
    auto logits = RandomFloats(rows * kExperts, 2);
    std::vector<double> expected(rows * kWidth);
    for (int row = 0; row < rows; ++row) {
      float* own = &logits[row * kExperts];
      own[2] = -30;  // One gets no rows.
      std::vector<int32_t> best = IndexRange{0, kExperts}.Indices();
      std::ranges::sort(best, std::greater(), [&](int expert) { return own[expert]; });
      double total = 0;
      for (int j = 0; j < (among_chosen ? kChosen : kExperts); ++j) total += std::exp(own[best[j]]);
      for (int i = 0; i < kChosen * kWidth; ++i) {
        const int expert = best[i / kWidth];
        expected[row * kWidth + i % kWidth] +=
            std::exp(own[expert]) / total *
            Product(plain, expert * kWidth + i % kWidth, &in[row * kWidth]);
      }
    }
    const std::vector<int32_t> pairs(rows * kChosen);
    const Routes routes{Upload(pairs), Upload(RandomFloats(pairs.size())),         Upload(pairs),
                        Upload(pairs), Upload(std::vector<int32_t>(kExperts + 1)), kExperts,
                        kChosen};
    const MatrixView<Bf16> placed{Upload(Random(pairs.size() * kWidth)), rows * kChosen, kWidth};
    const MatrixView<Bf16> out{Upload(in), rows, kWidth};
    Execute(RouteOp{{Upload(logits), rows, kExperts}, routes, among_chosen});
    Execute(CodedProductOp{OnDevice(weights, kExperts), out, placed, 0, routes, true});
    Execute(CombineOp{routes, placed, out});
    EXPECT_TRUE(AllClose(Download(out.data, expected.size()), expected, 2 * kBf16Step, 0.03))
        << rows;

    Execute(RouteOp{{Upload(std::vector(logits.size(), NAN)), rows, kExperts}, routes, true});
    EXPECT_EQ(Download(routes.starts, kExperts + 1).back(), pairs.size());
  }
}

TEST_P(CodedOps, SomeColumnsKeepTheirWeights) {
  for (const Coding& coding : kCodings) {
    const Weights weights = RandomWeights(coding, 1, 520);
    const std::vector<Bf16> all = weights.Decoded().values;
    EXPECT_EQ(Must(weights.Columns({96, 200})).Decoded().values, std::vector(&all[96], &all[296]));
    EXPECT_EQ(weights.Columns({8, 200}).ok(), coding.plain());
  }
}

TEST_P(CodedOps, TheHostReadsEmbeddingsThatAreSharedWithTheHead) {
  ModelConfig config = SmallConfig();
  config.tied_embeddings = true;
  const std::vector<TokenId> tokens{303, 0, 77};
  const auto plain = RandomModel(*backend_, config);
  const auto coded = RandomModel(*backend_, config, 8);
  EXPECT_TRUE(AllClose(Must(coded->ReadEmbeddings(tokens)),
                       Values(Must(plain->ReadEmbeddings(tokens))), 0, 0.001));
  EXPECT_EQ(coded->shard(0).head.parts.at(0).view.data, coded->shard(0).embeddings.view.data);
}

}  // namespace
}  // namespace memshift
