#include "tests/support/backends.h"
#include "tests/support/random_model.h"

namespace memshift {
namespace {

class Pages : public BackendTest {
 protected:
  static constexpr int kTokens = 200;

  // The tokens stand at positions from `first`.
  Rows Prefill(int first = 0) {
    Rows rows = *pool_->rows().Allocate(kTokens);
    Sequence sequence{.slots = rows.slots()};
    for (int i = 0; i < kTokens; ++i) sequence.computed.push_back({i, first + i, tokens_[i]});
    Run({&sequence});
    return rows;
  }

  void Load(const ModelConfig& config) {
    pool_.reset();
    model_ = RandomModel(*backend_, config);
    pool_ = Must(KvPool::Create(*backend_, config.kv(), 4 * kTokens));
  }

  void Run(const std::vector<Sequence*>& batch) { Must(ForwardPass(*model_).Run(*pool_, batch)); }

  PageRows::Handle Save(const Rows& rows, int first, int count) {
    std::vector<double> positions(count);
    std::iota(positions.begin(), positions.end(), first);
    return Must(PageRows::Save(*model_, *pool_, rows.slots().subspan(first, count), positions));
  }

  // The largest error, over the largest value.
  double Error(const PageRows& page, std::span<const int32_t> expected) {
    std::vector<int32_t> tokens(page.tokens());
    std::iota(tokens.begin(), tokens.end(), 0);
    const Rows loaded = *pool_->rows().Allocate(tokens.size());
    Must(page.Load(tokens, loaded.slots(), *pool_));
    float error = 0;
    for (int layer = 0; layer < pool_->shape().layers; ++layer) {
      const auto want = ReadLayer(*pool_, layer, expected.first(tokens.size()));
      const auto got = ReadLayer(*pool_, layer, loaded.slots());
      float peak = 0;
      for (const Bf16 value : want) peak = std::max(peak, std::abs(ToFloat(value)));
      for (size_t i = 0; i < want.size(); ++i)
        error = std::max(error, std::abs(ToFloat(want[i]) - ToFloat(got[i])) / peak);
    }
    return error;
  }

  const std::vector<TokenId> tokens_ = RandomTokens(kTokens, 1);
  std::unique_ptr<Model> model_;
  std::unique_ptr<KvPool> pool_;
};
TEST_ON_EVERY_BACKEND(Pages);

TEST_P(Pages, KeepRowsToEightBitsThroughTheirParts) {
  Load(SmallConfig());
  const Rows rows = Prefill();
  for (const int count : {1, 2, 37, kPageTokens}) {
    const auto page = Save(rows, 0, count);
    std::vector<std::string> parts(page->part_count());
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = page->Part(i);
    const auto copy = Must(PageRows::FromParts(*model_, parts));
    EXPECT_EQ(copy->id(), page->id());
    EXPECT_EQ(copy->positions(), page->positions());
    EXPECT_LT(Error(*copy, rows.slots()), 1.0 / 128);
    parts.back() += '0';
    EXPECT_THAT(PageRows::FromParts(*model_, parts), FailsWith(DataLoss, "too long"));
    ++parts[0][4];
    EXPECT_THAT(PageRows::FromParts(*model_, parts), FailsWith(DataLoss, "another format"));
  }
}

TEST_P(Pages, MoveToWhereAPrefillWouldPutThemEvenByHalves) {
  Load(VariedConfig());
  const auto page = Save(Prefill(), 0, 50);
  const Rows later = Prefill(301);
  const auto shifted = [](const PageRows& from) {
    std::vector<double> positions = from.positions();
    for (double& position : positions) position += 150.5;
    return Must(from.MovedTo(positions));
  };
  EXPECT_LT(Error(*shifted(*shifted(*page)), later.slots()), 0.04);
  EXPECT_GT(Error(*shifted(*page), later.slots()), 0.2);
}

// The last tokens are computed again, with every third of the first rows in the pool and the others
// in pages, beside a sequence that has no pages.
TEST_P(Pages, AreReadInOrderByEverySequenceOfABatch) {
  constexpr int kPaged = 100;
  constexpr int kComputed = 9;
  for (const ModelConfig& config : {SmallConfig(), VariedConfig()}) {
    Load(config);
    const std::vector<float> whole = AllLogits(*model_, tokens_);
    const Rows rows = Prefill();
    PagedRows paged{{Save(rows, 0, kPageTokens), Save(rows, kPageTokens, kPaged - kPageTokens)}};
    std::vector<int32_t> live;
    for (int token = 0; token < kTokens - kComputed; ++token) {
      if (token < kPaged && token % 3 != 1) {
        paged.rows.push_back({static_cast<int32_t>(live.size()), token});
      } else {
        live.push_back(rows.slots()[token]);
      }
    }
    const Rows added = *pool_->rows().Allocate(3 * kComputed);
    std::vector<int32_t> slots[3] = {live, live, live};
    Sequence sequences[3] = {{}, {.paged = &paged, .scans = true}, {.paged = &paged}};
    for (int i = 0; i < 3; ++i) {
      for (int token = kTokens - kComputed; token < kTokens; ++token) {
        sequences[i].computed.push_back(
            {static_cast<int32_t>(slots[i].size()), token, tokens_[token]});
        slots[i].push_back(added.slots()[i * kComputed + token % kComputed]);
      }
      sequences[i].slots = slots[i];
      sequences[i].logit_rows = 4;
    }
    auto& [without, scanning, expanding] = sequences;
    Run({&without, &scanning, &expanding});
    EXPECT_GT(MeanKl(whole, without.logits), 100 * kSameKl);
    EXPECT_LT(MeanKl(whole, scanning.logits), 5 * kSameKl);
    EXPECT_LT(MeanKl(whole, expanding.logits), kSameKl);
    EXPECT_EQ(expanding.paged_reads, kComputed * paged.rows.size());
    EXPECT_GT(scanning.paged_reads, 0);

    scanning.computed.erase(scanning.computed.begin(), scanning.computed.end() - 1);
    scanning.logit_rows = 1;
    scanning.decodes = true;
    Run({&scanning});
    EXPECT_LT(MeanKl(whole, scanning.logits), 5 * kSameKl);
  }
}

}  // namespace
}  // namespace memshift
