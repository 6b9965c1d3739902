#include "core/session/manifest.h"
#include "tests/core/session/session_test.h"

namespace memshift {
namespace {

using TwoTiers = BackendTest;
TEST_ON_EVERY_BACKEND(TwoTiers);

// A random model attends to all rows alike, so most of its paged rows count as their page's mean.
constexpr double kPagedKl = 2e-3;

TEST_P(TwoTiers, StayCloseToAFullPrefillWhereDroppingDoesNot) {
  for (const int ranks : {1, 2}) {
    const auto backend = OpenOrSkip(ranks);
    if (backend == nullptr) return;
    for (const ModelConfig& config : {SmallConfig(), VariedConfig()}) {
      Agent agent(*backend, {.config = config});
      const int budget = 70 + config.widest_window();
      const TurnResult paged = agent.Talk(8, Keeping(budget));
      EXPECT_EQ(paged.report.paged_tokens, 320 - budget);
      const double kl = agent.KlFromFull(Conversation(8), paged);
      EXPECT_LT(kl, kPagedKl);
      EXPECT_LT(20 * kl, agent.KlFromFull(Conversation(8),
                                          agent.Talk(8, Keeping(budget, "streamingllm"), "other")));
    }
  }
}

TEST_P(TwoTiers, PagesComeFromHostMemoryOrTheStoreAlikeAndAreWrittenOnce) {
  std::vector<std::vector<float>> logits;
  for (const size_t host_bytes : {SIZE_MAX, size_t{0}}) {
    Agent agent(*backend_, {.host_bytes = host_bytes});
    const TurnResult turn = agent.Talk(6, Keeping(80));
    EXPECT_EQ(Computed(turn), 40);
    EXPECT_EQ(agent.pages.bytes() > 0, host_bytes > 0);
    EXPECT_EQ(agent.store.written, agent.store.pages["s"].size());
    logits.push_back(turn.prefill.logits);
    Must(agent.table.Open({"tenant", "ana", "s"}, 0, Uninterrupted))->End();
    EXPECT_EQ(agent.pages.bytes(), 0);
    EXPECT_EQ(agent.UsedRows(), kSystemTokens);
  }
  EXPECT_EQ(logits[0], logits[1]);
}

TEST_P(TwoTiers, ALostOrDamagedPageIsComputedAgainWithWhatFollowsIt) {
  for (const bool is_damaged : {false, true}) {
    Agent agent(*backend_, {.host_bytes = 0});
    agent.Talk(6, Keeping(70));
    auto& parts = agent.store.pages["s"][agent.store.last_digests[1]];
    is_damaged ? parts.back().pop_back() : parts.clear();
    const TurnResult turn = agent.Say(Conversation(7), Keeping(70));
    EXPECT_THAT(Computed(turn),
                testing::AllOf(testing::Gt(280 - 2 * kPageTokens), testing::Le(280 - kPageTokens)));
    EXPECT_LT(agent.KlFromFull(Conversation(7), turn), kPagedKl);
    EXPECT_EQ(Computed(agent.Say(Conversation(8), Keeping(70))), 40);
  }
}

TEST_P(TwoTiers, ASessionResumesFromTheStoreWithOrWithoutABudget) {
  for (const int budget : {0, 130}) {
    Agent agent(*backend_);
    agent.Talk(7, Keeping(budget));
    agent.memory->WithdrawAll();
    agent.table.WithdrawAll();
    const TurnResult turn = agent.Say(Conversation(8), Keeping(budget));
    EXPECT_EQ(turn.report.resumed_tokens, 4 * kPageTokens);
    EXPECT_EQ(Computed(turn), 320 - 4 * kPageTokens);
    EXPECT_EQ(turn.live.size(), budget == 0 ? 320 : budget);
    EXPECT_LT(agent.KlFromFull(Conversation(8), turn), kPagedKl);
    EXPECT_EQ(Computed(agent.Say(Conversation(9), Keeping(budget))), 40);
    // Nothing that was quantized is passed off as exact.
    EXPECT_EQ(Computed(agent.Say(Conversation(9), {{.mode = Mode::kExact}})), 360);
  }
}

TEST_P(TwoTiers, AResumedSessionSharesTheCachedPrefixAndFollowsAnEdit) {
  Agent agent(*backend_);
  agent.Talk(7, Keeping(130));
  agent.table.WithdrawAll();
  Chat edited = Conversation(8);
  edited[9].seed = 77;
  const TurnResult turn = agent.Say(edited, Keeping(130));
  EXPECT_GE(turn.prefill.report.exact_tokens, kSystemTokens);
  EXPECT_EQ(Computed(turn), 320 - 180);
  EXPECT_LT(agent.KlFromFull(edited, turn), kPagedKl);
}

TEST_P(TwoTiers, PagedHistoryMovesBehindNewNotesWithoutBeingStoredAgain) {
  Chat before = Conversation(7);
  Chat after = Conversation(8);
  before[0].notes = "A";
  after[0].notes = "BCA";
  Agent agent(*backend_);
  agent.Say(before, Keeping(140));
  const std::vector<std::string> first = agent.store.last_digests;
  TurnOptions options = Keeping(140);
  options.reuse.ratio = 0.1;
  const TurnResult turn = agent.Say(after, options);
  EXPECT_LT(Computed(turn), 80);
  EXPECT_EQ(turn.positions, turn.live);
  EXPECT_THAT(agent.store.last_digests, testing::IsSupersetOf(first));
}

TEST_P(TwoTiers, AReaderOfNoPagesGetsEveryRowThatItsContextHolds) {
  Agent agent(*backend_);
  TurnOptions options = Keeping(70);
  options.reads_pages = false;
  options.reader_context = 280;
  const TurnResult whole = agent.Talk(6, options);
  EXPECT_TRUE(whole.report.is_widened);
  EXPECT_EQ(whole.live.size(), 240);
  EXPECT_LT(agent.KlFromFull(Conversation(6), whole), kSameKl);
  const TurnResult cut = agent.Say(Conversation(8), options);
  EXPECT_EQ(cut.live.size(), 210);
  EXPECT_TRUE(cut.paged.rows.empty());
}

TEST_P(TwoTiers, TheOldestRowsGoOutOfReach) {
  Agent agent(*backend_, {.context = 120});
  const TurnResult turn = agent.Talk(15, Keeping(60));
  EXPECT_EQ(Computed(turn), 40);
  EXPECT_NEAR(turn.report.paged_tokens, kReachContexts * 120 - 40, 10);
}

TEST(Manifests, ThatAreDamagedAreRefusedOrStayInBounds) {
  const auto backend = MakeCpuBackend();
  Agent agent(*backend);
  Chat chat = Conversation(4);
  chat[0].notes = "AB";
  agent.Say(chat, Keeping(100));
  const std::string whole = agent.store.manifests["s"];
  const Session session = *ReadManifest(whole, "tenant", agent.pages);
  EXPECT_EQ(session.transcript.prompt.tokens, agent.Render(chat).prompt.tokens);
  EXPECT_THAT(session.tags, testing::UnorderedElementsAre("A", "B"));
  std::mt19937 random(3);
  for (int trial = 0; trial < 60; ++trial) {
    EXPECT_FALSE(ReadManifest(whole.substr(0, random() % whole.size()), "tenant", agent.pages));
    std::string damaged = whole;
    damaged[random() % whole.size()] ^= 1 << random() % 8;
    if (const auto read = ReadManifest(damaged, "tenant", agent.pages)) {
      EXPECT_EQ(read->places.size(), read->transcript.size());
    }
  }
}

}  // namespace
}  // namespace memshift
