#include "tests/core/session/session_test.h"

namespace memshift {
namespace {

// Of a chat whose system message has two notes.
TurnOptions Needing(bool first, bool second, int budget) {
  TurnOptions options = Keeping(budget);
  options.reuse.choice = Choice{
      .passages = {{{5, kNoteTokens}, 0, first}, {{5 + kNoteTokens, kNoteTokens}, 1, second}}};
  return options;
}

TEST(GuardedSession, ATurnComputesTheNoteThatItNewlyNeedsAndSendsItAgain) {
  const auto backend = MakeCpuBackend();
  for (const int budget : {0, 90}) {
    Agent agent(*backend);
    const auto chat = [](int turns) {
      Chat made = Conversation(turns);
      made[0].notes = "AB";
      return made;
    };
    const TurnResult first = agent.Say(chat(1), Needing(true, false, budget));
    EXPECT_THAT(first.prefill.stale, testing::ElementsAre(TokenSpan{20, kNoteTokens}));
    EXPECT_EQ(agent.Say(chat(1), Needing(true, false, budget)).prefill.stale, first.prefill.stale);

    const TurnResult second = agent.Say(chat(2), Needing(false, true, budget));
    EXPECT_EQ(Computed(second), kNoteTokens + 40);
    EXPECT_THAT(second.prefill.stale, testing::IsEmpty());
    EXPECT_THAT(second.unchanged, testing::Contains(19));
    EXPECT_THAT(second.unchanged, testing::Not(testing::Contains(20)));
    EXPECT_EQ(Computed(agent.Say(chat(3), Needing(true, true, budget))), 40);
  }
}

}  // namespace
}  // namespace memshift
