#include <numeric>

#include "services/corrector/transfer/pass_through.h"
#include "tests/support/random_model.h"

namespace memshift {
namespace {

using absl::Milliseconds;
using testing::DoubleEq;
using testing::Optional;

TEST(CostCurve, KeepsTheBestOfEachSizeAndDrawsALineThroughThem) {
  CostCurve curve;
  EXPECT_EQ(SecondsFor(curve.points(), 100), std::nullopt);
  for (const int milliseconds : {900, 30, 500}) curve.Add(100, Milliseconds(milliseconds));
  EXPECT_THAT(SecondsFor(curve.points(), 300), Optional(DoubleEq(0.09)));
  curve.Add(500, Milliseconds(70));
  for (const auto& [amount, seconds] : {std::pair{50, 0.03}, {300, 0.05}, {900, 0.11}})
    EXPECT_NEAR(SecondsFor(curve.points(), amount).value_or(0), seconds, 1e-9);
  EXPECT_EQ(SecondsFor(curve.points(), 20), std::nullopt);
}

// A model so wide that attention is none of its work, at the speeds of a GPU.
class Planning : public testing::Test {
 protected:
  Planning() {
    config_.width = 1 << 24;
    config_.context = 1 << 15;
    for (const int tokens : {8, 128, 2048}) {
      planner_.LearnPrefill(
          {.fresh_tokens = tokens, .compute_time = Milliseconds(8 + 0.03 * tokens)});
      prefill_.Add(tokens, Milliseconds(10 + 0.025 * tokens));
      load_.Add(tokens, Milliseconds(12 + 0.002 * tokens));
    }
    *engine_.mutable_prefill() = prefill_.points();
    *engine_.mutable_load() = load_.points();
    engine_.set_keeps_prefixes(true);
    std::iota(tokens_.begin(), tokens_.end(), 0);
  }

  bool Passes(const Outlook& outlook, const std::string& salt = "chat") {
    return passing_.IsFaster(engine_, {salt, "user"}, First(outlook.tokens), outlook);
  }
  std::span<const TokenId> First(int count) const { return std::span(tokens_).first(count); }

  ModelConfig config_ = SmallConfig();
  Planner planner_{config_};
  PassThrough passing_{config_, planner_};
  CostCurve prefill_;
  CostCurve load_;
  v1::EngineCosts engine_;
  std::vector<TokenId> tokens_ = std::vector<TokenId>(8000);
};

TEST_F(Planning, AFasterEngineGetsAllButThePromptsWithMuchToReuse) {
  EXPECT_TRUE(Passes({.tokens = 4000}));
  EXPECT_TRUE(Passes({.tokens = 4000, .spared = 900}));
  EXPECT_TRUE(Passes({.tokens = 300, .spared = 250}));
  EXPECT_FALSE(Passes({.tokens = 4000, .spared = 3000}));
  EXPECT_FALSE(Passes({.tokens = 4000, .cached = 3000}));
  engine_.clear_prefill();
  EXPECT_FALSE(Passes({.tokens = 4000}));
}

TEST_F(Planning, ReuseThatWasMeasuredAsSlowIsTriedAgainEverMoreRarely) {
  planner_.LearnPrefill(
      {.repaired_tokens = 3500, .probe_tokens = 500, .compute_time = Milliseconds(900)});
  std::string ways;
  for (int i = 0; i < 9; ++i) ways += Passes({.tokens = 4000, .spared = 3500}) ? 'p' : 'r';
  EXPECT_EQ(ways, "rrprppprp");
  planner_.LearnPrefill(
      {.repaired_tokens = 3500, .probe_tokens = 500, .compute_time = Milliseconds(30)});
  EXPECT_FALSE(Passes({.tokens = 4000, .spared = 3500}));
}

TEST_F(Planning, WhatTheEngineHoldsOfAConversationCountsForIt) {
  const Outlook turn{.tokens = 6000, .cached = 3000, .spared = 1800};
  passing_.NotePrompt("tenant", "chat", First(3000));
  EXPECT_FALSE(Passes(turn));
  passing_.NoteAnswer("chat", 2900);
  EXPECT_TRUE(Passes(turn));
  EXPECT_FALSE(Passes(turn, "another chat"));
  ++tokens_[1000];
  EXPECT_EQ(passing_.Held("chat", First(6000)), 992);
  EXPECT_FALSE(Passes(turn));
}

TEST_F(Planning, AConversationThatTheEngineHasDroppedDoesNot) {
  const Outlook turn{.tokens = 6000, .cached = 5900};
  passing_.NotePrompt("tenant", "chat", First(5900));
  engine_.mutable_kept()->add_salts("another chat");
  EXPECT_FALSE(Passes(turn));
  engine_.mutable_kept()->add_salts("chat");
  EXPECT_TRUE(Passes(turn));
}

TEST_F(Planning, AStartThatRecursInAnotherConversationIsWorthCaching) {
  for (const char* salt : {"chat", "user"}) passing_.NotePrompt("tenant", salt, First(3500));
  EXPECT_TRUE(Passes({.tokens = 4000}));
  EXPECT_FALSE(Passes({.tokens = 4000}, "another chat"));
}

TEST_F(Planning, TheStoreIsPassedOverOnlyWhileAllItsLatestReadsAreSlow) {
  for (int read = 0; read < 8; ++read) {
    EXPECT_TRUE(planner_.FetchPays(4000, 4100, 0.1));
    planner_.LearnFetch(100, Milliseconds(5));
  }
  EXPECT_FALSE(planner_.FetchPays(4000, 4100, 0.1));
  EXPECT_TRUE(planner_.FetchPays(90, 4100, 0.1));
  planner_.LearnFetch(100, Milliseconds(1));
  EXPECT_TRUE(planner_.FetchPays(4000, 4100, 0.1));
}

}  // namespace
}  // namespace memshift
