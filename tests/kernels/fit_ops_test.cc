#include "tests/kernels/chunk_test.h"

namespace memshift {
namespace {

// Two regressions that each span chunks, with tokens between them that are in neither.
class FitOps : public ChunkTest {
 protected:
  void MakeGroups(const HeadShape& shape, int first_codec) {
    MakeBatch(shape, 2, first_codec);
    groups_ = {{0, 37, 0, 0, FitGroup::kEachLayer, {1, 0, 0.3F, 0.5F, 0, 0.3F}},
               {60, 2 * kMostSamples, 0, 0, 2, {0.6F, 0.8F, 0.1F, 0.3F, 0.2F, 0.25F}}};
    token_groups_.assign(tokens(), -1);
    samples_.clear();
    for (int index = 0; index < 2; ++index) {
      FitGroup& group = groups_[index];
      group.first_sample = samples_.size();
      for (int entry = group.first_token; entry < group.first_token + group.tokens; ++entry) {
        token_groups_[entry] = index;
        if (rows_[entry] >= 0) samples_.push_back(entry);
      }
      group.samples = samples_.size() - group.first_sample;
    }
    positions_ = Scattered(tokens(), 989);
    fit_ = {
        Upload(groups_),
        Upload(token_groups_),
        Upload(samples_),
        Floats(tokens() * kMostSamples),
        Upload(Random(samples_.size() * kSides * shape.kv_width() + FitBatch::kResidualPadding)),
        2,
        static_cast<int>(samples_.size()),
        kMostSamples};
  }

  float* Floats(size_t count) { return Upload(RandomFloats(count)); }

  // Of each token of the group: centred, each side scaled by its spread, and of unit length.
  std::vector<std::vector<double>> Features(const FitGroup& group) {
    const int width = shape_.kv_width();
    std::vector features(group.tokens, std::vector<double>(kSides * width));
    for (int side = 0; side < kSides; ++side) {
      double squares = 0;
      for (int i = 0; i < width; ++i) {
        const auto stored = [&](int j) {
          return Stored(group.first_token + j, side, i, group.FeatureLayer(kLayer));
        };
        double mean = 0;
        for (int j = 0; j < group.tokens; ++j) mean += stored(j) / group.tokens;
        for (int j = 0; j < group.tokens; ++j) {
          squares += std::pow(features[j][side * width + i] = stored(j) - mean, 2);
        }
      }
      for (auto& row : features) {
        for (int i = 0; i < width; ++i) row[side * width + i] /= std::sqrt(squares);
      }
    }
    for (auto& row : features) {
      const double length = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0));
      for (double& value : row) value /= length;
    }
    return features;
  }

  // [tokens of the group, its samples]
  std::vector<std::vector<double>> Kernel(const FitGroup& group) {
    const auto features = Features(group);
    const FitKernel& k = group.kernel;
    std::vector<std::vector<double>> kernel(group.tokens);
    for (int j = 0; j < group.tokens; ++j) {
      for (const int sample : std::span(samples_).subspan(group.first_sample, group.samples)) {
        const int entry = group.first_token + j;
        const double c =
            std::max(0.0, std::inner_product(features[j].begin(), features[j].end(),
                                             features[sample - group.first_token].begin(), 0.0));
        const double d = std::abs(positions_[entry] - positions_[sample]);
        kernel[j].push_back(c * c * (k.alike + k.alike_nearby * std::exp(-d / 300)) +
                            (owners_[entry] == owners_[sample]) *
                                (k.note + k.note_alike * c + k.adjacent * std::exp(-d / 4)));
      }
    }
    return kernel;
  }

  std::vector<FitGroup> groups_;
  std::vector<int32_t> token_groups_;
  std::vector<int32_t> samples_;
  std::vector<int32_t> positions_;
  FitBatch fit_{};
};
TEST_ON_EVERY_BACKEND(FitOps);

TEST_P(FitOps, CoefficientsSolveTheRidgeSystem) {
  int codec = 0;
  for (const HeadShape& shape : HeadShapes()) {
    MakeGroups(shape, codec++);
    ASSERT_EQ(groups_[1].samples, kMostSamples);
    float* features = Floats(tokens() * kSides * shape.kv_width());
    float* spreads = Floats(2 * kSides);
    float* dots = Floats(tokens() * kDotColumns);
    Execute(CenterOp{Batch(), fit_, features, spreads});
    Execute(SimilarityOp{Batch(), fit_, features, spreads, dots});
    Execute(
        SolveOp{Batch(), fit_, Upload(positions_), dots, Floats(4 * kMostSamples * kMostSamples)});
    const auto coefficients = Download(fit_.coefficients, tokens() * kMostSamples);
    for (const FitGroup& group : groups_) {
      const auto kernel = Kernel(group);
      for (int j = 0; j < group.tokens; ++j) {
        const float* own = &coefficients[(group.first_token + j) * kMostSamples];
        for (int i = 0; i < group.samples; ++i) {
          double product = own[i] * group.kernel.ridge;
          for (int s = 0; s < group.samples; ++s) {
            product += own[s] * kernel[samples_[group.first_sample + s] - group.first_token][i];
          }
          ASSERT_NEAR(product, kernel[j][i], 1e-3) << "token " << j << ", sample " << i;
        }
      }
    }
  }
}

TEST_P(FitOps, LoadAddsThePredictedResidualInAGroupAndTheOffsetOutside) {
  int codec = 0;
  for (const HeadShape& shape : HeadShapes()) {
    MakeGroups(shape, codec++);
    const int width = shape.kv_width();
    Execute(SampleResidualsOp{Batch(), fit_, Upload(qkv_)});
    std::vector<double> wanted;
    for (const int sample : samples_) {
      for (int i = 0; i < kSides * width; ++i)
        wanted.push_back(Residual(sample, i / width, i % width));
    }
    const auto residuals = Download(fit_.residuals, wanted.size());
    EXPECT_TRUE(AllClose(residuals, wanted));

    const auto coefficients = Download(fit_.coefficients, tokens() * kMostSamples);
    const auto offsets = RandomFloats(uses_.size() * kSides * width);
    const auto slots = Scattered(tokens(), 500);
    const auto rope = RandomFloats(989 * shape.head_dim);
    const auto old_pool = Random(500 * width);
    std::vector<double> expected[kSides] = {Values(old_pool), Values(old_pool)};
    ForEachToken([&](int chunk, int side, int, int entry) {
      if (rows_[entry] >= 0) return;
      double* row = &expected[side][slots[entry] * width];
      const int index = token_groups_[entry];
      for (int i = 0; i < width; ++i) {
        row[i] =
            Stored(entry, side, i) + (index < 0 ? offsets[(chunk * kSides + side) * width + i] : 0);
        for (int s = 0; index >= 0 && s < groups_[index].samples; ++s) {
          row[i] +=
              coefficients[entry * kMostSamples + s] *
              Value(residuals[((groups_[index].first_sample + s) * kSides + side) * width + i]);
        }
      }
      for (int i = 0; side == kKey && i < width; i += shape.head_dim) {
        Rotate(row + i, &rope[positions_[entry] * shape.head_dim], shape.head_dim);
      }
    });
    const KvLayer pool{{Upload(old_pool), Upload(old_pool)}};
    Execute(LoadChunksOp{Batch(), Upload(offsets), Upload(std::vector<float>(tokens() * kSides, 1)),
                         Upload(positions_), Upload(slots), Upload(rope), pool, fit_});
    for (int side = 0; side < kSides; ++side) {
      EXPECT_TRUE(
          AllClose(Download(pool.sides[side], old_pool.size()), expected[side], kBf16Step, 1e-3));
    }
  }
}

}  // namespace
}  // namespace memshift
