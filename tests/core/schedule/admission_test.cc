#include <future>

#include "core/kv/prefix_cache.h"
#include "core/schedule/scheduler.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/random_model.h"

namespace memshift {
namespace {

class AdmissionTest : public testing::Test {
 protected:
  AdmissionTest() { evictor_.SetSessions(AsCache(sessions_)); }

  static Evictor::Source AsCache(PrefixCache& cache) {
    return {[&] { return cache.holdings(); },
            [&](const std::string& tenant) { return cache.EvictOne(tenant); }};
  }

  // In entries of 10 rows.
  void Fill(PrefixCache& cache, const std::string& tenant, int rows) {
    for (int i = 0; i < rows / 10; ++i) {
      cache.Insert(tenant, std::vector<PrefixCache::Symbol>(10, ++symbol_),
                   Must(scheduler_.Admit(evictor_, tenant, 10, Uninterrupted)));
    }
  }

  bool Waits(const std::string& tenant, int rows) {
    return absl::IsCancelled(
        scheduler_.Admit(evictor_, tenant, rows, [] { return Cancelled("waits"); }).status());
  }

  const std::unique_ptr<Backend> backend_ = MakeCpuBackend();
  const std::unique_ptr<Model> model_ = RandomModel(*backend_);
  const std::unique_ptr<KvPool> pool_ = Must(KvPool::Create(*backend_, model_->config().kv(), 100));
  Scheduler scheduler_{*model_};
  PrefixCache cache_{100};
  PrefixCache sessions_{100};
  Evictor evictor_{*pool_, {AsCache(cache_)}};
  PrefixCache::Symbol symbol_ = 0;
};

TEST_F(AdmissionTest, TakesRowsFromCachesThenWaitsAndRefusesTheImpossible) {
  Fill(cache_, "t", 40);
  Rows running = Must(scheduler_.Admit(evictor_, "t", 80, Uninterrupted));
  EXPECT_EQ(cache_.rows(), 20);
  EXPECT_THAT(scheduler_.Admit(evictor_, "t", 101, Uninterrupted),
              FailsWith(ResourceExhausted, "--kv-pool"));
  EXPECT_TRUE(Waits("t", 30));
  EXPECT_EQ(cache_.rows(), 20);  // Evicting them would not have been enough.
  const auto finish_running = [&] {
    running.Truncate(0);
    return absl::OkStatus();
  };
  EXPECT_EQ(Must(scheduler_.Admit(evictor_, "t", 100, finish_running)).size(), 100);
}

TEST_F(AdmissionTest, AFloodEvictsItsOwnAndLeavesAnotherTenantItsShare) {
  Fill(cache_, "quiet", 20);
  Fill(sessions_, "quiet", 20);
  Fill(sessions_, "flood", 30);
  Fill(cache_, "flood", 500);
  const Rows first = Must(scheduler_.Admit(evictor_, "flood", 30, Uninterrupted));
  const Rows second = Must(scheduler_.Admit(evictor_, "flood", 20, Uninterrupted));
  EXPECT_TRUE(Waits("flood", 10));  // It would leave the other no rows to start in.
  EXPECT_EQ(cache_.holdings(), (Holdings{{"quiet", 20}}));
  EXPECT_EQ(sessions_.holdings(), (Holdings{{"flood", 10}, {"quiet", 20}}));
}

TEST_F(AdmissionTest, ATenantWithinItsShareWaitsForAFloodAndKeepsItsCache) {
  Fill(cache_, "quiet", 20);
  const Rows flood = Must(scheduler_.Admit(evictor_, "flood", 80, Uninterrupted));
  EXPECT_TRUE(Waits("quiet", 10));
  EXPECT_EQ(cache_.rows(), 20);
}

TEST_F(AdmissionTest, ANewcomerGetsItsShareFromWhoeverHasMore) {
  Fill(sessions_, "first", 100);
  Fill(cache_, "second", 200);
  EXPECT_EQ(sessions_.rows(), 50);
  EXPECT_EQ(cache_.rows(), 50);
}

TEST_F(AdmissionTest, ABurstTakesNoMoreThanHalfOfThePoolFromSessions) {
  Fill(sessions_, "t", 100);
  const Rows running = Must(scheduler_.Admit(evictor_, "t", 50, Uninterrupted));
  EXPECT_TRUE(Waits("t", 10));
  EXPECT_EQ(sessions_.rows(), 50);
}

TEST_F(AdmissionTest, WhenAllAnswersWaitForRowsOneGivesWay) {
  Rows answers[2];
  for (Rows& rows : answers) rows = Must(scheduler_.Admit(evictor_, "t", 40, Uninterrupted));
  const auto grow = [&](int index) {
    Rows rows = std::move(answers[index]);
    return scheduler_.Grow(evictor_, "t", 50, Uninterrupted, rows).code();
  };
  auto other = std::async(std::launch::async, grow, 0);
  const absl::StatusCode own = grow(1);
  EXPECT_THAT(
      (std::vector{own, other.get()}),
      testing::UnorderedElementsAre(absl::StatusCode::kOk, absl::StatusCode::kResourceExhausted));
  EXPECT_EQ(pool_->rows().available(), 100);
}

}  // namespace
}  // namespace memshift
