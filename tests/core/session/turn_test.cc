#include <thread>

#include "tests/core/session/session_test.h"

namespace memshift {
namespace {

using Turns = BackendTest;
TEST_ON_EVERY_BACKEND(Turns);

TEST_P(Turns, ComputeOnlyWhatIsNewWithinTheBudgetByEveryRule) {
  for (const Retention& rule : Retentions()) {
    if (rule.needs_head) continue;
    Agent agent(*backend_);
    for (int turns = 1; turns <= 5; ++turns) {
      const TurnResult turn = agent.Say(Conversation(turns), {.budget = 90, .retention = &rule});
      EXPECT_EQ(Computed(turn), 40) << rule.name;
      EXPECT_EQ(turn.live.size(), std::min(90, 40 * turns)) << rule.name;
      EXPECT_EQ(turn.positions, turn.live);
      EXPECT_EQ(agent.UsedRows(), turn.live.size()) << rule.name;
      if (turns < 3) {
        EXPECT_LT(agent.KlFromFull(Conversation(turns), turn), kSameKl);
      }
    }
  }
}

TEST_P(Turns, GiveTheSameWhenTheModelIsSplit) {
  const auto split = OpenOrSkip(2);
  if (split == nullptr) return;
  for (const char* rule : {"recall", "intentkv", "h2o"}) {
    const TurnResult one = Agent(*backend_).Talk(3, Keeping(90, rule));
    const TurnResult two = Agent(*split).Talk(3, Keeping(90, rule));
    std::vector<int32_t> common;
    std::ranges::set_intersection(one.live, two.live, std::back_inserter(common));
    EXPECT_GE(common.size(), 87) << rule;
  }
}

TEST_P(Turns, TheTranscriptIsTheTruth) {
  Agent agent(*backend_);
  const TurnResult first = agent.Talk(4, Keeping(100));
  const TurnResult retry = agent.Say(Conversation(4), Keeping(100));
  EXPECT_EQ(Computed(retry), 0);
  EXPECT_EQ(retry.version, first.version);
  EXPECT_EQ(retry.unchanged, first.live);
  EXPECT_EQ(retry.prefill.logits, first.prefill.logits);

  Chat edited = Conversation(4);
  edited[6].seed = 77;
  EXPECT_EQ(Computed(agent.Say(edited, Keeping(100))), 40);
  // Once the whole of it fits, nothing is left of the pruning.
  const TurnResult back = agent.Say(Conversation(2), Keeping(100));
  EXPECT_LT(agent.KlFromFull(Conversation(2), back), kSameKl);
  EXPECT_EQ(agent.UsedRows(), 80);
}

TEST_P(Turns, FixedMessagesStayWholeAndPinsPastTheBudgetAreRefused) {
  Agent agent(*backend_);
  agent.Talk(4, Keeping(70, "streamingllm"));
  Chat chat = Conversation(5);
  chat[1].pinned = true;
  EXPECT_EQ(agent.Say(chat, Keeping(70, "streamingllm")).report.recalled_tokens, 20);
  chat.back().tokens = 60;
  const TurnResult long_one = agent.Say(chat, Keeping(70));
  EXPECT_TRUE(long_one.report.over_budget);
  EXPECT_EQ(long_one.live.size(), 100);
  chat[2].pinned = chat[3].pinned = true;
  EXPECT_THAT(agent.Try(chat, Keeping(70)), FailsWith(InvalidArgument, "80 tokens"));
}

TEST_P(Turns, SessionsShareTheirPrefixButNotTheirPruning) {
  const TurnResult alone = Agent(*backend_).Talk(4, Keeping(70, "streamingllm"));
  Agent agent(*backend_);
  TurnResult beside;
  for (int turns = 1; turns <= 4; ++turns) {
    agent.Say(Conversation(turns), Keeping(60, "h2o"), "other");
    beside = agent.Say(Conversation(turns), Keeping(70, "streamingllm"));
  }
  EXPECT_EQ(beside.live, alone.live);
  EXPECT_LT(MeanKl(alone.prefill.logits, beside.prefill.logits), kSameKl);
  const TurnResult whole = agent.Say(Conversation(4), {}, "whole");
  EXPECT_GE(whole.prefill.report.exact_tokens, kSystemTokens);
  EXPECT_LT(agent.KlFromFull(Conversation(4), whole), kSameKl);
}

TEST_P(Turns, ParallelSessionsHoldOneSystemSpanAndTheirAllowances) {
  Agent agent(*backend_);
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int i = 0; i < 8; ++i) {
    threads.emplace_back([&, i] { agent.Talk(3, Keeping(60), std::to_string(i / 2), i / 2); });
  }
  threads.clear();
  agent.memory->exact().Clear();
  EXPECT_EQ(agent.UsedRows(), kSystemTokens + 4 * 40);
}

TEST_P(Turns, AFullPoolEvictsTheOldestSessionWhichThenRebuilds) {
  Agent agent(*backend_, {.pool_rows = 260});
  agent.store.is_up = false;
  for (int i = 0; i < 4; ++i) agent.Talk(3, Keeping(80), std::to_string(i), i);
  EXPECT_FALSE(agent.table.Find({"tenant", "ana", "0"}));
  EXPECT_TRUE(agent.table.Find({"tenant", "ana", "3"}));
  EXPECT_EQ(Computed(agent.Say(Conversation(8), Keeping(80), "0")), 300);
  EXPECT_THAT(agent.Try(Conversation(8), {}), FailsWith(ResourceExhausted, "--kv-pool"));
}

TEST_P(Turns, GoOnToThreeTimesTheContextAndRebuildThere) {
  for (const char* rule : {"recall", "intentkv"}) {
    Agent agent(*backend_, {.context = 160});
    TurnOptions options = Keeping(90, rule);
    options.answer_tokens = 20;
    int moved = 0;
    for (int turns = 1; turns <= 12; ++turns) {
      const TurnResult turn = agent.Say(Conversation(turns), options);
      EXPECT_EQ(Computed(turn), 40);
      EXPECT_LE(turn.positions.back() + 1 + 20, 160);
      moved += turn.report.moved_tokens;
    }
    EXPECT_GT(moved, 0);
    EXPECT_EQ(agent.Say(Conversation(12), options, "again").live.size(), 90);
    EXPECT_THAT(agent.Try(Conversation(12), {}), FailsWith(OutOfRange, "context is 160"));
  }
}

TEST_P(Turns, HistoryIsMovedAndRepairedWhenOnlyMemoriesChange) {
  Chat before = Conversation(4);
  Chat after = Conversation(5);
  before[0].notes = "AB";
  after[0].notes = "CDA";
  double last_kl = INFINITY;
  for (const double ratio : {0.0, 1.0}) {
    Agent agent(*backend_);
    agent.Say(before, {{.mode = Mode::kExact}});
    const TurnResult turn = agent.Say(after, {{.ratio = ratio}});
    const PrefillReport& report = turn.prefill.report;
    EXPECT_EQ(report.fresh_tokens, 40);
    EXPECT_EQ(report.repaired_tokens + report.probe_tokens, 3 * kNoteTokens + 155);
    EXPECT_EQ(turn.report.moved_tokens, 155);
    const double kl = agent.KlFromFull(after, turn);
    EXPECT_EQ(kl < kSameKl, ratio == 1);
    EXPECT_LT(kl, std::exchange(last_kl, kl));
    // An exact request is served none of that.
    EXPECT_LT(agent.KlFromFull(after, agent.Say(after, {{.mode = Mode::kExact}})), kSameKl);
  }
  Agent agent(*backend_);
  agent.Say(before, {{.ratio = 0.1}});
  after[3].seed = 99;
  EXPECT_EQ(agent.Say(after, {{.ratio = 0.1}}).report.moved_tokens, 55);
}

TEST_P(Turns, AWithdrawnNoteEndsEverySessionThatAttendedToIt) {
  Agent agent(*backend_);
  Chat chat = Conversation(2);
  chat[0].notes = "A";
  agent.Say(chat);
  agent.Say(Conversation(2), {}, "other");
  chat[0].notes = "B";
  agent.Say(chat);
  agent.memory->Withdraw({"A"});
  agent.table.Withdraw({"A"});
  EXPECT_FALSE(agent.table.Find({"tenant", "ana", "s"}));
  EXPECT_TRUE(agent.table.Find({"tenant", "ana", "other"}));
  const auto withdraw = [&] {
    agent.memory->Withdraw({"B"});
    agent.table.Withdraw({"B"});
    return absl::OkStatus();
  };
  Must(agent.Try(chat, {}, "s", withdraw));
  EXPECT_FALSE(agent.table.Find({"tenant", "ana", "s"}));
}

// Say checks the budget, the fixed messages and each row of every turn.
TEST_P(Turns, SurviveAnyMixOfEditsNotesBudgetsAndHangUps) {
  std::mt19937 random(11);
  const char* const rules[] = {"recall", "recall", "recall", "intentkv", "snapkv", "h2o"};
  for (const int pool_rows : {330, 2000}) {
    Agent agent(*backend_, {.pool_rows = pool_rows, .context = 200, .host_bytes = 200'000});
    Chat chat = Conversation(1);
    for (int step = 0; step < (GetParam() == "simulator" ? 15 : 150); ++step) {
      const int seed = random() % 1000;
      if (seed % 11 == 0) chat.resize(2 + 2 * (random() % (chat.size() / 2)));
      if (seed % 13 == 0) chat[random() % chat.size()].seed = seed;
      if (seed % 4 == 0) chat[0].notes = std::string("ABCD").substr(random() % 4, 2);
      if (seed % 17 == 0) chat[1].pinned = !chat[1].pinned;
      if (seed % 5 != 0) {
        chat.push_back({"assistant", 6 + static_cast<int>(random() % 30), seed});
        chat.push_back({"tool", 6 + static_cast<int>(random() % 60), seed + 1, false,
                        seed % 7 == 0 ? "E" : ""});
      }
      TurnOptions options = Keeping(70 + 40 * (step / 10 % 4), rules[step / 7 % 6]);
      options.answer_tokens = random() % 60;
      options.reads_pages = seed % 9 != 1;
      if (seed % 8 == 1) agent.table.WithdrawAll();
      if (seed % 19 == 0) agent.store.pages.clear();
      if (seed % 6 == 0)
        agent.Try(chat, options, "s", [] { return Cancelled("gone"); }).IgnoreError();
      SCOPED_TRACE(step);
      const TurnResult turn = agent.Say(chat, options);
      EXPECT_TRUE(std::ranges::includes(turn.previous_live, turn.unchanged));
    }
    agent.memory->WithdrawAll();
    agent.table.WithdrawAll();
    EXPECT_EQ(agent.UsedRows(), 0);
    EXPECT_EQ(agent.pages.bytes(), 0);
  }
}

}  // namespace
}  // namespace memshift
