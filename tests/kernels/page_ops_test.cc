#include <numbers>

#include "kernels/cpu/page_math.h"
#include "tests/kernels/device_test.h"

namespace memshift {
namespace {

class PageOps : public DeviceTest {
 protected:
  static constexpr int kPages = 11;
  static constexpr int kFirstBlock = 1;

  // Each page's values have a mean of their own, and a third of its rows are not read.
  PageBatch MakePages(const HeadShape& shape) {
    const int width = shape.kv_width();
    for (auto& side : sides_) side = Random(kPages * kPageTokens * width);
    for (size_t i = 0; i < sides_[kValue].size(); ++i)
      sides_[kValue][i] = ToBf16(ToFloat(sides_[kValue][i]) + i / width / kPageTokens % 3);
    uses_.clear();
    for (int page = 0; page < kPages; ++page) {
      const size_t bytes = (kFirstBlock + shape.kv_heads) * PageBlock::Bytes(shape.head_dim);
      buffers_.push_back(Must(backend_->AllocateHost(bytes)));
      uses_.push_back({buffers_.back().get(), 0xb6db6db6db6db6dbU >> page % 3});
      for (int head = 0; head < shape.kv_heads; ++head) {
        const int at = page * kPageTokens * width + head * shape.head_dim;
        cpu::PageLoops().encode(&sides_[kKey][at], &sides_[kValue][at], width, kPageTokens,
                                PageBatch{uses_.data(), kFirstBlock, shape}.Block(page, head));
      }
    }
    return {Upload(uses_), kFirstBlock, shape};
  }

  // Joins `out`, of weight 2^log2_sum, with the unquantized rows of the pages.
  void AttendPlainly(const HeadShape& shape, const Bf16* query, int kv_head, const ScanningRow& row,
                     double log2_sum, double* out) const {
    double total = 1;
    const int dim = shape.head_dim;
    for (int token = row.first_page * kPageTokens;
         token < (row.first_page + row.pages) * kPageTokens; ++token) {
      if ((uses_[token / kPageTokens].tokens >> token % kPageTokens & 1) == 0) continue;
      const int at = token * shape.kv_width() + kv_head * dim;
      double score = 0;
      for (int i = 0; i < dim; ++i) score += Value(query[i]) * Value(sides_[kKey][at + i]);
      const double weight = std::exp(score / std::sqrt(dim) - log2_sum * std::numbers::ln2);
      for (int i = 0; i < dim; ++i) out[i] += weight * Value(sides_[kValue][at + i]);
      total += weight;
    }
    for (int i = 0; i < dim; ++i) out[i] /= total;
  }

  // Returns the most rows that a head fetched.
  int CheckScan(const HeadShape& shape, float spread, float share, double tolerance) {
    const PageBatch batch = MakePages(shape);
    constexpr int kRows = 12;  // of which the first scans nothing
    std::vector<ScanningRow> rows;
    for (int row = 1; row < kRows; ++row)
      rows.push_back({row, row % 3, kPages - row % 5 - 2, row - 1});
    rows[3] = {4, 0, kPages, 3};
    const auto qkv = Random(kRows * shape.qkv_width(), spread);
    const auto before = Random(kRows * shape.query_width());
    auto log2_sums = RandomFloats(kRows * shape.query_heads);
    for (float& sum : log2_sums) sum += 8;
    std::vector<double> expected = Values(before);
    for (const ScanningRow& row : rows) {
      for (int head = 0; head < shape.query_heads; ++head) {
        const int place = row.row * shape.query_heads + head;
        AttendPlainly(shape, &qkv[row.row * shape.qkv_width() + head * shape.head_dim],
                      head / shape.group(), row, log2_sums[place],
                      &expected[place * shape.head_dim]);
      }
    }
    const size_t queries = rows.size() * shape.query_heads;
    const ScanPagesOp op{batch,
                         Upload(rows),
                         Upload(qkv),
                         Upload(log2_sums),
                         Upload(before),
                         Upload(std::vector<int32_t>(queries)),
                         Upload(std::vector<float>(queries * kPages * kPageTokens, NAN)),
                         Upload(std::vector<float>(queries * kPages * shape.head_dim, NAN)),
                         kRows - 1,
                         kPages,
                         share};
    Execute(op);
    EXPECT_TRUE(AllClose(Download(op.out, expected.size()), expected, kBf16Step, tolerance))
        << shape.query_heads << " heads of " << shape.head_dim;
    return std::ranges::max(Download(op.fetched, queries));
  }

  std::vector<Bf16> sides_[kSides];
  std::vector<PageUse> uses_;
};
TEST_ON_EVERY_BACKEND(PageOps);

TEST_P(PageOps, AScanThatFetchesEveryRowIsPlainAttention) {
  for (const HeadShape& shape : HeadShapes()) {
    const int fetched = CheckScan(shape, 1, 0, 0.01);
    int read = 0;
    for (const PageUse& use : uses_) read += std::popcount(use.tokens);
    EXPECT_EQ(fetched, read);
  }
}

TEST_P(PageOps, ASharpQueryFetchesTheFewRowsThatMatter) {
  for (const HeadShape& shape : HeadShapes())
    EXPECT_THAT(CheckScan(shape, 6, 1.0F / 512, 0.2),
                testing::AllOf(testing::Gt(3), testing::Lt(100)));
}

TEST_P(PageOps, AFlatQueryFetchesNothingAndGetsThePagesMeans) {
  for (const HeadShape& shape : HeadShapes()) EXPECT_EQ(CheckScan(shape, 0.1, 1.0F / 64, 0.12), 0);
}

TEST_P(PageOps, ExpandingMixesPoolRowsAndPagedRows) {
  for (const HeadShape& shape : HeadShapes()) {
    const int width = shape.kv_width();
    const PageBatch batch = MakePages(shape);
    const std::vector<Bf16> pool[] = {Random(300 * width), Random(300 * width)};
    std::vector<int32_t> sources = Scattered(301, 300 + kPages * kPageTokens);
    for (int32_t& source : sources) source -= kPages * kPageTokens;
    const std::vector<Bf16> blank(sources.size() * width);
    const ExpandRowsOp op{batch,
                          Upload(sources),
                          {{Upload(pool[kKey]), Upload(pool[kValue])}},
                          {{Upload(blank), Upload(blank)}},
                          301};
    Execute(op);
    for (int side = 0; side < kSides; ++side) {
      std::vector<double> expected;
      for (const int32_t source : sources) {
        const Bf16* row =
            source >= 0 ? &pool[side][source * width] : &sides_[side][~source * width];
        for (int i = 0; i < width; ++i) expected.push_back(Value(row[i]));
      }
      EXPECT_TRUE(
          AllClose(Download(op.out.sides[side], expected.size()), expected, kBf16Step, 0.03));
    }
  }
}

}  // namespace
}  // namespace memshift
