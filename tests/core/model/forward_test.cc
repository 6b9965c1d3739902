#include <dlfcn.h>

#include <thread>

#include "core/model/batcher.h"
#include "tests/support/backends.h"
#include "tests/support/random_model.h"

namespace memshift {
namespace {

class Forward : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped()) return;
    model_ = RandomModel(*backend_);
    pool_ = Must(KvPool::Create(*backend_, model_->config().kv(), 2000));
  }

  static int SimulatedGraphLaunches() {
    if (GetParam() != "simulator") return 0;
    void* simulator = dlopen(SimulatorPath().c_str(), RTLD_NOW);
    return reinterpret_cast<int (*)()>(dlsym(simulator, "SimulatedGraphLaunches"))();
  }

  struct Request {
    Rows rows;
    Sequence sequence;
  };

  Request MakeRequest(const std::vector<TokenId>& tokens) {
    Request request{*pool_->rows().Allocate(tokens.size())};
    request.sequence.slots = request.rows.slots();
    request.sequence.Compute(0, tokens);
    return request;
  }

  std::unique_ptr<Model> model_;
  std::unique_ptr<KvPool> pool_;
};
TEST_ON_EVERY_BACKEND(Forward);

TEST_P(Forward, AgreesWithTheCpuInFloat) {
  const auto tokens = RandomTokens(301, 1);
  const auto cpu = MakeCpuBackend({.allow_bf16 = false});
  EXPECT_LT(MeanKl(AllLogits(*RandomModel(*cpu), tokens), AllLogits(*model_, tokens)), kSameKl);
  auto other = tokens;
  std::ranges::reverse(other.begin(), other.end() - 1);
  const auto last = AllLogits(*model_, other);
  EXPECT_GT(MeanKl(AllLogits(*model_, tokens), std::span(last).last(304)), 20 * kSameKl);
}

TEST_P(Forward, ARaggedBatchEqualsItsSequencesAlone) {
  std::vector<Request> requests;
  std::vector<Sequence*> batch;
  batch.reserve(4);
  for (const int size : {1, 301, 19, 99}) requests.push_back(MakeRequest(RandomTokens(size, size)));
  for (Request& request : requests) batch.push_back(&request.sequence);
  batch[2]->logit_rows = 19;
  Must(ForwardPass(*model_).Run(*pool_, batch));
  for (const Request& request : requests) {
    const int size = request.rows.size();
    EXPECT_LT(MeanKl(AllLogits(*model_, RandomTokens(size, size)), request.sequence.logits),
              kSameKl);
  }
}

TEST_P(Forward, DecodingOverScatteredRowsEqualsPrefill) {
  const auto tokens = RandomTokens(99, 2);
  std::vector<int32_t> slots(2000);
  std::iota(slots.begin(), slots.end(), 0);
  std::ranges::shuffle(slots, std::mt19937(1));
  ForwardPass pass(*model_);
  const int replays = SimulatedGraphLaunches();
  std::vector<float> logits;
  for (int first = 0, count = 59; first < tokens.size(); first += std::exchange(count, 1)) {
    Sequence sequence{.slots = std::span(slots).first(first + count)};
    sequence.Compute(first, std::span(tokens).subspan(first, count));
    Sequence* const batch[] = {&sequence};
    Must(pass.Run(*pool_, batch));
    logits.insert(logits.end(), sequence.logits.begin(), sequence.logits.end());
  }
  EXPECT_LT(MeanKl(AllLogits(*model_, tokens), logits), kSameKl);
  if (GetParam() == "simulator") {
    EXPECT_EQ(SimulatedGraphLaunches() - replays, 39) << "all of the 40 steps but the first";
  }
}

TEST_P(Forward, OnlyDistancesBetweenPositionsMatter) {
  const auto tokens = RandomTokens(19, 3);
  for (const int stretch : {1, 7}) {
    Request request = MakeRequest(tokens);
    for (ComputedToken& token : request.sequence.computed)
      token.position = 1000 + stretch * token.entry;
    Sequence* const batch[] = {&request.sequence};
    Must(ForwardPass(*model_).Run(*pool_, batch));
    EXPECT_EQ(MeanKl(AllLogits(*model_, tokens), request.sequence.logits) < kSameKl, stretch == 1);
  }
}

TEST_P(Forward, ASplitModelEqualsTheWholeOne) {
  const auto tokens = RandomTokens(99, 4);
  for (const int ranks : {2, 4}) {
    const auto backend = OpenOrSkip(ranks);
    if (backend == nullptr) return;
    const auto split = RandomModel(*backend);
    EXPECT_EQ(split->fingerprint(), model_->fingerprint());
    EXPECT_LT(MeanKl(AllLogits(*model_, tokens), AllLogits(*split, tokens)), kSameKl) << ranks;
  }
}

TEST_P(Forward, APassWithNoRoomFailsAloneAndCleanly) {
  if (GetParam() != "simulator")
    GTEST_SKIP() << "filling a real device would starve its neighbours";
  Request request = MakeRequest(RandomTokens(301, 6));
  Batcher batcher(*model_);
  const PassRequest pass{.pool = pool_.get(), .sequences = {&request.sequence}};
  std::vector<Buffer> filler;
  for (size_t bytes = 1 << 30; bytes > 4096; bytes /= 2) {
    if (auto buffer = backend_->device(0).Allocate(bytes); buffer.ok())
      filler.push_back(*std::move(buffer));
  }
  EXPECT_THAT(batcher.Run(pass), FailsWith(ResourceExhausted, "out of GPU memory"));
  filler.clear();
  Must(batcher.Run(pass));
  EXPECT_LT(MeanKl(AllLogits(*model_, RandomTokens(301, 6)), request.sequence.logits), kSameKl);
}

TEST_P(Forward, ALayerIsWholeWhenItIsAnnounced) {
  Batcher batcher(*model_);
  Request request = MakeRequest(RandomTokens(301, 5));
  std::vector<std::vector<Bf16>> streamed;
  Must(batcher.Run(
      {.pool = pool_.get(), .sequences = {&request.sequence}, .on_layer = [&](int layer) {
         EXPECT_EQ(layer, streamed.size());
         streamed.push_back(ReadLayer(*pool_, layer, request.rows.slots()));
         return absl::OkStatus();
       }}));
  ASSERT_EQ(streamed.size(), 4);
  for (int layer = 0; layer < 4; ++layer) {
    EXPECT_TRUE(streamed[layer] == ReadLayer(*pool_, layer, request.rows.slots()));
  }
}

TEST_P(Forward, ParallelRequestsGetTheirOwnAnswersWhileOthersGiveUp) {
  std::vector<Request> requests;
  requests.reserve(12);
  for (int i = 0; i < 12; ++i) requests.push_back(MakeRequest(RandomTokens(10 + 9 * i, i)));
  std::vector<absl::Status> results(requests.size());
  {
    Batcher batcher(*model_);
    std::vector<std::jthread> threads;
    threads.reserve(12);
    for (int i = 0; i < 12; ++i) {
      threads.emplace_back([&, i] {
        const auto interrupt = [i] { return i % 4 == 0 ? Cancelled("gone") : absl::OkStatus(); };
        results[i] = batcher
                         .Run({.pool = pool_.get(),
                               .sequences = {&requests[i].sequence},
                               .priority = static_cast<Priority>(i % 3),
                               .interrupt = interrupt})
                         .status();
      });
    }
  }
  for (int i = 0; i < 12; ++i) {
    ASSERT_EQ(results[i].ok(), i % 4 != 0);
    if (!results[i].ok()) continue;
    EXPECT_LT(MeanKl(AllLogits(*model_, RandomTokens(10 + 9 * i, i)), requests[i].sequence.logits),
              kSameKl);
  }
}

TEST(Batcher, ANumericFaultIsAnErrorAndNoToken) {
  const auto backend = MakeCpuBackend();
  const auto model = RandomModel(*backend);
  const auto pool = Must(KvPool::Create(*backend, model->config().kv(), 2));
  const Rows rows = *pool->rows().Allocate(2);
  Batcher batcher(*model);
  const auto compute = [&](int entry) {
    Sequence sequence{.slots = rows.slots(), .computed = {{entry, entry, 7}}};
    return batcher.Run({.pool = pool.get(), .sequences = {&sequence}}).status();
  };
  Must(compute(0));
  Must(compute(1));
  const KvBlock block{1, rows.slots().first(1), {0, pool->shape().heads}};
  const std::vector<Bf16> broken(pool->BlockBytes(block) / sizeof(Bf16), ToBf16(NAN));
  Must(pool->Write(block, reinterpret_cast<const std::byte*>(broken.data())));
  EXPECT_THAT(compute(1), FailsWith(Internal, "not a number"));
}

}  // namespace
}  // namespace memshift
