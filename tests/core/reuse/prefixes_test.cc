#include "tests/core/reuse/reuse_test.h"

namespace memshift {
namespace {

class Prefixes : public testing::Test {
 protected:
  std::unique_ptr<Backend> backend_ = MakeCpuBackend();
  Reuser reuser_{*backend_};
  const Reuser::Piece system_ = Reuser::Text(10);
  const Reuser::Piece question_ = Reuser::Text(6, 1);
  const std::vector<Reuser::Piece> prompt_{system_, reuser_.Note('A'), reuser_.Note('B'),
                                           question_};
};

TEST_F(Prefixes, AnExactRequestNeverGetsRepairedKv) {
  const PrefillResult repaired = reuser_.Run(prompt_);
  const PrefillResult exact = reuser_.Run(prompt_, {.mode = Mode::kExact});
  const PrefillResult full = reuser_.Run(prompt_, {.mode = Mode::kFull});
  EXPECT_EQ(exact.report.exact_tokens, 10);
  EXPECT_EQ(full.report.fresh_tokens, 96);
  EXPECT_LT(MeanKl(full.logits, exact.logits), kSameKl);
  EXPECT_GT(MeanKl(full.logits, repaired.logits), kSameKl);
}

TEST_F(Prefixes, ALongerRequestInBetweenChangesNothing) {
  auto longer = prompt_;
  longer.push_back(Reuser::Text(30, 2));
  for (const Mode mode : {Mode::kRepair, Mode::kExact}) {
    const PrefillResult first = reuser_.Run(prompt_, {.mode = mode});
    EXPECT_EQ(reuser_.Run(longer, {.mode = mode}).report.fresh_tokens, 30);
    const PrefillResult again = reuser_.Run(prompt_, {.mode = mode});
    EXPECT_EQ(again.report.fresh_tokens, 1);
    EXPECT_LT(MeanKl(first.logits, again.logits), kSameKl);
  }
}

TEST_F(Prefixes, RepairedKvServesOnlyItsUserMethodAndRatio) {
  reuser_.Run(prompt_, {.user = "a"});
  EXPECT_EQ(reuser_.Run(prompt_, {.user = "a"}).report.session_tokens, 85);
  for (const PrefillOptions& other :
       {PrefillOptions{.user = "ab"}, PrefillOptions{.ratio = 0.2, .user = "a"},
        PrefillOptions{.method = Must(FindMethod("agentkvshift")), .user = "a"}}) {
    const PrefillReport report = reuser_.Run(prompt_, other).report;
    EXPECT_EQ(report.session_tokens, 0);
    EXPECT_EQ(report.exact_tokens, 10);
  }
}

TEST_F(Prefixes, TenantsShareNothing) {
  for (const Mode mode : {Mode::kRepair, Mode::kExact}) {
    reuser_.memory->WithdrawAll();
    reuser_.Run(prompt_, {.mode = mode, .tenant = "ab", .user = "c"});
    const auto report = reuser_.Run(prompt_, {.mode = mode, .tenant = "a", .user = "bc"}).report;
    EXPECT_EQ(report.exact_tokens + report.session_tokens, 0);
  }
}

TEST_F(Prefixes, APrefixIsCutBackToTheStartOfAMemoryThatItEndsInside) {
  Reuser::Piece half{prompt_[2].tokens};
  half.tokens.resize(20);
  reuser_.Run({system_, prompt_[1], half}, {.mode = Mode::kExact});
  const PrefillReport report = reuser_.Run(prompt_).report;
  EXPECT_EQ(report.exact_tokens, 50);
  EXPECT_EQ(report.chunk_hits, 1);
}

TEST_F(Prefixes, WithdrawingANoteDropsAllThatAttendedToIt) {
  for (const Mode mode : {Mode::kRepair, Mode::kExact}) reuser_.Run(prompt_, {.mode = mode});
  reuser_.memory->Withdraw("B");
  EXPECT_EQ(reuser_.memory->repaired().rows(), 50);
  const auto report = reuser_.Run(prompt_, {.mode = Mode::kExact, .notes_read_at = 0}).report;
  EXPECT_EQ(report.exact_tokens, 50);
  // That request had read the note before it was withdrawn, so its KV is not kept either.
  EXPECT_EQ(reuser_.Run(prompt_, {.mode = Mode::kExact}).report.exact_tokens, 50);
}

TEST_F(Prefixes, ATinyMemoryIsComputedUnlessRepairIsAskedFor) {
  const std::vector prompt{system_, reuser_.Note('T', 5), question_};
  EXPECT_EQ(reuser_.Run(prompt, {.ratio = 0.1}).report.repaired_tokens, 4);
  reuser_.memory->WithdrawAll();
  const PrefillReport report = reuser_.Run(prompt).report;
  EXPECT_TRUE(report.below_break_even);
  EXPECT_EQ(report.fresh_tokens, 21);
}

}  // namespace
}  // namespace memshift
