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

TEST_F(Prefixes, AnotherQuestionAboutTheSameNotesChangesNothing) {
  for (const PrefillOptions& options : {PrefillOptions(), Repairing("mix")}) {
    reuser_.memory->WithdrawAll();
    const PrefillResult alone = reuser_.Run(prompt_, options);
    reuser_.memory->WithdrawAll();
    auto other = prompt_;
    other.back().tokens.assign(other[2].tokens.begin(), other[2].tokens.begin() + 6);
    reuser_.Run(other, options);
    const PrefillResult after = reuser_.Run(prompt_, options);
    EXPECT_EQ(after.report.session_tokens, 0);
    EXPECT_LT(MeanKl(alone.logits, after.logits), kSameKl);
  }
}

// Of a prompt whose notes are those of `prompt_`.
PrefillOptions Needing(bool first, bool second) {
  return {.choice = Choice{.passages = {{{10, 40}, 0, first}, {{50, 40}, 1, second}}}};
}

TEST_F(Prefixes, ANeededNoteIsComputedOnTopOfTheProbesAndStaysOutOfTheExactCache) {
  const PrefillResult full = reuser_.Run(prompt_, {.mode = Mode::kFull});
  const PrefillResult one = reuser_.Run(prompt_, Needing(true, false));
  EXPECT_EQ(one.report.probe_tokens, 40 + 5);
  EXPECT_THAT(one.stale, testing::ElementsAre(TokenSpan{50, 40}));
  EXPECT_EQ(reuser_.memory->exact().rows(), 20 + 10);  // The first are the encoding context.
  reuser_.memory->WithdrawAll();
  const PrefillResult both = reuser_.Run(prompt_, Needing(true, true));
  EXPECT_THAT(both.stale, testing::IsEmpty());
  EXPECT_LT(MeanKl(full.logits, both.logits), kSameKl);
}

TEST_F(Prefixes, ALaterTurnComputesTheNoteThatItNewlyNeedsIntoRowsOfItsOwn) {
  auto longer = prompt_;
  longer.push_back(Reuser::Text(30, 2));
  const PrefillResult first = reuser_.Run(prompt_, Needing(true, false));
  const std::vector<Bf16> before = reuser_.Layer(first, 3, 50, 40);
  const PrefillResult second = reuser_.Run(longer, Needing(false, true));
  EXPECT_EQ(second.report.fresh_tokens, 40 + 30);
  EXPECT_THAT(second.stale, testing::IsEmpty());

  const std::vector<Bf16> exact =
      reuser_.Layer(reuser_.Run(longer, {.mode = Mode::kFull}), 3, 50, 40);
  const auto error = [&](const std::vector<Bf16>& kv) {
    double most = 0;
    for (size_t i = 0; i < kv.size(); ++i) {
      most = std::max<double>(most, std::abs(ToFloat(kv[i]) - ToFloat(exact[i])));
    }
    return most;
  };
  EXPECT_LT(error(reuser_.Layer(second, 3, 50, 40)), error(before) / 5);
  EXPECT_EQ(error(reuser_.Layer(first, 3, 50, 40)), error(before));
}

TEST_F(Prefixes, RepairedKvServesOnlyItsUserMethodAndRatio) {
  reuser_.Run(prompt_, {.user = "a"});
  EXPECT_EQ(reuser_.Run(prompt_, {.user = "a"}).report.session_tokens, 85);
  for (const PrefillOptions& other :
       {PrefillOptions{.user = "ab"}, PrefillOptions{.ratio = 0.2, .user = "a"},
        PrefillOptions{.method = Must(FindMethod("agentkvshift")), .user = "a"}}) {
    const PrefillReport report = reuser_.Run(prompt_, other).report;
    EXPECT_EQ(report.session_tokens, 0);
    EXPECT_EQ(report.exact_tokens, other.user == "a" ? 10 : 0);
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
  reuser_.Run({system_, prompt_[1], half}, {.mode = Mode::kExact, .user = "a"});
  const PrefillReport report = reuser_.Run(prompt_, {.user = "a"}).report;
  EXPECT_EQ(report.exact_tokens, 50);
  EXPECT_EQ(report.chunk_hits, 1);
}

TEST_F(Prefixes, WithdrawingANoteDropsAllThatAttendedToIt) {
  for (const Mode mode : {Mode::kRepair, Mode::kExact}) reuser_.Run(prompt_, {.mode = mode});
  reuser_.memory->Withdraw({"B"});
  EXPECT_EQ(reuser_.memory->repaired().size(), 0);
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
