#include <numbers>

#include "tests/kernels/device_test.h"

namespace memshift {
namespace {

struct Prompt {
  int keys;
  int queries;  // at scattered positions
};

class Attention : public DeviceTest {
 protected:
  // Rows that no slot map names hold NaN, so that a key read by mistake shows even at weight 0.
  void Check(const HeadShape& shape, const std::vector<Prompt>& batch, float query_spread = 1,
             float query_mean = 0) {
    int keys = 0;
    for (const Prompt& prompt : batch) keys += prompt.keys;
    const int pool_rows = 2 * keys;
    const int width = shape.kv_width();
    const auto slots = Scattered(keys, pool_rows);
    std::vector<Bf16> sides[kSides];
    for (auto& side : sides) {
      side.assign(pool_rows * width, Bf16{0x7fc0});
      for (const int slot : slots) std::ranges::copy(Random(width), &side[slot * width]);
    }

    std::vector<int32_t> visible;
    std::vector<int32_t> first_slots;
    std::vector<AttentionTile> tiles;
    const int tile_rows = device().AttentionTileRows(shape);
    int first_slot = 0;
    for (const Prompt& prompt : batch) {
      auto positions = Scattered(prompt.queries, prompt.keys);
      std::ranges::sort(positions);
      for (int i = 0; i < prompt.queries; ++i) {
        const int row = visible.size();
        if (i % tile_rows == 0)
          tiles.push_back({row, std::min(tile_rows, prompt.queries - i), first_slot});
        visible.push_back(positions[i] + 1);
        first_slots.push_back(first_slot);
      }
      first_slot += prompt.keys;
    }
    auto qkv = Random(visible.size() * shape.qkv_width(), query_spread);
    for (Bf16& value : qkv) value = ToBf16(ToFloat(value) + query_mean);

    const auto sinks = Random(shape.query_heads, 3);
    std::vector<double> expected;
    std::vector<double> log2_sums;
    for (size_t row = 0; row < visible.size(); ++row) {
      for (int head = 0; head < shape.query_heads; ++head) {
        log2_sums.emplace_back() =
            AttendPlainly(&qkv[row * shape.qkv_width() + head * shape.head_dim], sides, shape,
                          head / shape.group(),
                          std::span(slots)
                              .subspan(first_slots[row], visible[row])
                              .last(window_ > 0 ? std::min(window_, visible[row]) : visible[row]),
                          has_sinks_ ? Value(sinks[head]) : -INFINITY, expected);
      }
    }
    Bf16* out = Upload(Random(expected.size()));
    float* sums = Upload(RandomFloats(log2_sums.size()));
    Execute(AttendOp{Upload(qkv),
                     Upload(visible),
                     Upload(slots),
                     Upload(tiles),
                     {{Upload(sides[kKey]), Upload(sides[kValue])}},
                     out,
                     static_cast<int>(visible.size()),
                     static_cast<int>(tiles.size()),
                     shape,
                     decodes_,
                     window_,
                     has_sinks_ ? Upload(sinks) : nullptr,
                     sums,
                     keeps_sums_});
    if (keeps_sums_) {
      EXPECT_TRUE(AllClose(Download(sums, log2_sums.size()), log2_sums, 1e-3, 0.01));
    }
    // The weights are rounded to bf16 too, and values reach about 4.
    EXPECT_TRUE(AllClose(Download(out, expected.size()), expected, kBf16Step, 0.012))
        << shape.query_heads << " heads of " << shape.head_dim;
  }

  bool decodes_ = false;
  int window_ = 0;
  bool has_sinks_ = false;
  bool keeps_sums_ = false;

 private:
  // Returns the log2 of the denominator.
  static double AttendPlainly(const Bf16* query, const std::vector<Bf16> (&sides)[kSides],
                              const HeadShape& shape, int kv_head, std::span<const int32_t> slots,
                              double sink, std::vector<double>& out) {
    const int dim = shape.head_dim;
    const auto at = [&](int side, int key) {
      return &sides[side][slots[key] * shape.kv_width() + kv_head * dim];
    };
    std::vector<double> scores(slots.size());
    for (size_t key = 0; key < slots.size(); ++key) {
      for (int i = 0; i < dim; ++i) scores[key] += Value(query[i]) * Value(at(kKey, key)[i]);
    }
    const double most = std::ranges::max(scores);
    for (double& score : scores) score = std::exp((score - most) / std::sqrt(dim));
    const double total =
        std::accumulate(scores.begin(), scores.end(), std::exp(sink - most / std::sqrt(dim)));
    for (int i = 0; i < dim; ++i) {
      double& sum = out.emplace_back();
      for (size_t key = 0; key < slots.size(); ++key)
        sum += scores[key] / total * Value(at(kValue, key)[i]);
    }
    return std::log2(total) + most / std::sqrt(dim) * std::numbers::log2e;
  }
};
TEST_ON_EVERY_BACKEND(Attention);

TEST_P(Attention, PrefillIsCausal) {
  for (const HeadShape& shape : HeadShapes()) {
    for (const int size : kAwkwardSizes) Check(shape, {{size, size}});
  }
}

TEST_P(Attention, ScatteredQueriesSeeOnlyEarlierKeys) {
  for (const HeadShape& shape : HeadShapes()) Check(shape, {{989, 99}});
}

TEST_P(Attention, SequencesOfARaggedBatchStayApart) {
  for (const HeadShape& shape : HeadShapes())
    Check(shape, {{1, 1}, {989, 1}, {65, 19}, {128, 128}});
}

// Enough full tiles for the kernel that a GPU keeps for large passes, with several for each block.
TEST_P(Attention, ALargeRaggedBatchMatches) {
  for (const HeadShape& shape : {HeadShape{15, 5, 64}, HeadShape{16, 2, 128}}) {
    Check(shape, {{1500, 301}, {1, 1}, {385, 385}, {97, 96}, {400, 255}});
  }
}

TEST_P(Attention, AFewQueriesSpanALongPrompt) {
  for (const HeadShape& shape : HeadShapes()) {
    for (const int queries : {1, 5, 33}) Check(shape, {{3001, queries}});
  }
}

TEST_P(Attention, KeepsEachDenominatorWithItsSink) {
  keeps_sums_ = true;
  for (const bool has_sinks : {false, true}) {
    has_sinks_ = has_sinks;
    decodes_ = false;
    Check({15, 5, 64}, {{700, 600}, {65, 19}});
    Check({9, 3, 64}, {{3001, 5}});
    decodes_ = true;
    Check({9, 3, 64}, {{3001, 1}, {7, 1}});
  }
}

TEST_P(Attention, ADecodeStepMatchesAtEveryLength) {
  decodes_ = true;
  std::vector<Prompt> batch{{3001, 1}};
  for (int keys = 1; keys < 200; keys += 3) batch.push_back({keys, 1});
  for (const HeadShape& shape : HeadShapes()) Check(shape, batch);
  Check({4, 2, 64}, batch, 40);
  Check({4, 2, 64}, batch, 1, -3);
}

TEST_P(Attention, AWindowHidesOlderKeysAndASinkTakesItsShare) {
  for (const auto& [window, has_sinks] :
       {std::pair{1, false}, {70, false}, {300, true}, {0, true}}) {
    window_ = window;
    has_sinks_ = has_sinks;
    for (const HeadShape& shape : {HeadShape{6, 2, 64}, HeadShape{2, 1, 256}}) {
      decodes_ = false;
      Check(shape, {{330, 330}, {1, 1}});
      Check(shape, {{1500, 33}});
      decodes_ = true;
      Check(shape, {{1500, 1}, {1, 1}, {80, 1}});
    }
  }
  decodes_ = false;
  window_ = 20;
  Check({32, 32, 64}, {{700, 600}});  // A GPU splits no keys here.
}

TEST_P(Attention, LargeScoresDoNotOverflow) { Check({4, 2, 64}, {{301, 99}}, 40); }

TEST_P(Attention, ANegativeQueryIgnoresRowsOutsideItsSlotMap) {
  Check({4, 2, 64}, {{99, 19}}, 1, -3);
}

}  // namespace
}  // namespace memshift
