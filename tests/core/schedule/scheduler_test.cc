#include "core/schedule/scheduler.h"

#include <latch>
#include <thread>

#include "core/schedule/slice.h"
#include "tests/support/pass_test.h"

namespace memshift {
namespace {

using Steps = PassTest;
TEST_ON_EVERY_BACKEND(Steps);

TEST_P(Steps, APassWithNoRoomFailsAloneAndCleanly) {
  if (GetParam() != "simulator")
    GTEST_SKIP() << "filling a real device would starve its neighbours";
  Request request = MakeRequest(RandomTokens(301, 6));
  Scheduler scheduler(*model_);
  const PassRequest pass{.pool = pool_.get(), .sequences = {&request.sequence}};
  std::vector<Buffer> filler;
  for (size_t bytes = 1 << 30; bytes > 4096; bytes /= 2) {
    if (auto buffer = backend_->device(0).Allocate(bytes); buffer.ok())
      filler.push_back(*std::move(buffer));
  }
  EXPECT_THAT(scheduler.Run(pass), FailsWith(ResourceExhausted, "out of GPU memory"));
  filler.clear();
  Must(scheduler.Run(pass));
  EXPECT_LT(MeanKl(AllLogits(*model_, RandomTokens(301, 6)), request.sequence.logits), kSameKl);
}

TEST_P(Steps, ALayerIsWholeWhenItIsAnnounced) {
  Scheduler scheduler(*model_);
  Request request = MakeRequest(RandomTokens(301, 5));
  std::vector<std::vector<Bf16>> streamed;
  Must(scheduler.Run(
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

TEST_P(Steps, ParallelRequestsGetTheirOwnAnswersWhileOthersGiveUp) {
  std::vector<Request> requests;
  requests.reserve(12);
  for (int i = 0; i < 12; ++i) requests.push_back(MakeRequest(RandomTokens(10 + 9 * i, i)));
  std::vector<absl::Status> results(requests.size());
  {
    Scheduler scheduler(*model_);
    std::vector<std::jthread> threads;
    threads.reserve(12);
    for (int i = 0; i < 12; ++i) {
      threads.emplace_back([&, i] {
        const auto interrupt = [i] { return i % 4 == 0 ? Cancelled("gone") : absl::OkStatus(); };
        results[i] = scheduler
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

TEST(Scheduler, ANumericFaultIsAnErrorAndNoToken) {
  const auto backend = MakeCpuBackend();
  const auto model = RandomModel(*backend);
  const auto pool = Must(KvPool::Create(*backend, model->config().kv(), 2));
  const Rows rows = *pool->rows().Allocate(2);
  Scheduler scheduler(*model);
  const auto compute = [&](int entry) {
    Sequence sequence{.slots = rows.slots(), .computed = {{entry, entry, 7}}};
    return scheduler.Run({.pool = pool.get(), .sequences = {&sequence}}).status();
  };
  Must(compute(0));
  Must(compute(1));
  const KvBlock block{1, rows.slots().first(1), {0, pool->shape().heads}};
  const std::vector<Bf16> broken(pool->BlockBytes(block) / sizeof(Bf16), ToBf16(NAN));
  Must(pool->Write(block, reinterpret_cast<const std::byte*>(broken.data())));
  EXPECT_THAT(compute(1), FailsWith(Internal, "not a number"));
}

TEST(Slices, CoverTheTokensOnceAndKeepTheLastRowsWhole) {
  std::mt19937 random(4);
  for (int round = 0; round < 500; ++round) {
    const std::vector<int32_t> slots(1 + random() % 300);
    Sequence whole{
        .slots = slots,
        .logit_rows = static_cast<int>(1 + random() % std::min<size_t>(slots.size(), 8))};
    whole.Compute(0, RandomTokens(slots.size(), round));
    const size_t budget = 16 + random() % 100;
    for (size_t first = 0, end = 0; first < slots.size(); first = end) {
      end = SliceEnd(whole, first, budget);
      const Sequence slice = Slice(whole, first, end);
      ASSERT_TRUE(end > first && end <= slots.size() && end - first < budget + whole.logit_rows);
      ASSERT_EQ(slice.computed.front().entry, first);
      ASSERT_EQ(slice.computed.size(), end - first);
      ASSERT_EQ(slice.logit_rows, end == slots.size() ? whole.logit_rows : 0);
      ASSERT_GE(slice.computed.size(), slice.logit_rows);
    }
  }
}

class CpuSteps : public testing::Test {
 protected:
  // Queues the requests in order while a task holds the device, and returns the order of their
  // ends.
  std::vector<int> FinishingOrder(const std::vector<std::pair<std::string, int>>& requests) {
    std::latch held(1);
    std::latch go(1);
    Mutex mutex;
    std::vector<int> order;
    std::vector<std::jthread> threads;
    threads.emplace_back([&] {
      Must(scheduler_.Run({.task = [&] {
        held.count_down();
        go.wait();
        return absl::OkStatus();
      }}));
    });
    held.wait();
    for (int index = 0; index < requests.size(); ++index) {
      std::latch queued(1);
      threads.emplace_back([&, index, first = true]() mutable {
        Prefill(requests[index].first, RandomTokens(requests[index].second, index), [&] {
          if (std::exchange(first, false)) queued.count_down();
          return absl::OkStatus();
        });
        const MutexLock lock(mutex);
        order.push_back(index);
      });
      queued.wait();
    }
    go.count_down();
    threads.clear();
    return order;
  }

  std::vector<float> Prefill(const std::string& tenant, const std::vector<TokenId>& tokens,
                             const Interrupt& interrupt = Uninterrupted) {
    const Rows rows = *pool_->rows().Allocate(tokens.size());
    Sequence sequence{.slots = rows.slots()};
    sequence.Compute(0, tokens);
    Must(scheduler_.Run(
        {.pool = pool_.get(), .sequences = {&sequence}, .tenant = tenant, .interrupt = interrupt}));
    return sequence.logits;
  }

  const std::unique_ptr<Backend> backend_ = MakeCpuBackend();
  const int budget_ = backend_->traits().batch_rows;
  const std::unique_ptr<Model> model_ = RandomModel(*backend_);
  const std::unique_ptr<KvPool> pool_ =
      Must(KvPool::Create(*backend_, model_->config().kv(), 12 * budget_));
  Scheduler scheduler_{*model_};
};

TEST_F(CpuSteps, APrefillOverTheBudgetEqualsOnePass) {
  const auto tokens = RandomTokens(budget_ + 77, 7);
  EXPECT_LT(MeanKl(AllLogits(*model_, tokens), Prefill("t", tokens)), kSameKl);
}

TEST_F(CpuSteps, AQuietTenantDoesNotWaitForTheFloodThatCameFirst) {
  std::vector<std::pair<std::string, int>> requests(6, {"flood", budget_});
  requests.emplace_back("quiet", budget_);
  const std::vector<int> order = FinishingOrder(requests);
  EXPECT_LE(std::ranges::find(order, 6) - order.begin(), 2);
}

}  // namespace
}  // namespace memshift
