#include <thread>

#include "tests/core/reuse/reuse_test.h"

namespace memshift {
namespace {

class Hybrids : public BackendTest {
 protected:
  // Each recurrent head is normalized, which magnifies the rounding of one whose output is small.
  static constexpr double kSame = 10 * kSameKl;
  static constexpr auto Text = [](int tokens, int seed) { return Reuser::Text(tokens, seed); };

  // Its logits must be those of one plain pass. Returns how many tokens were not computed.
  static int Reused(Reuser& reuser, const std::vector<Reuser::Piece>& pieces,
                    const std::string& user = "ana") {
    std::vector<TokenId> tokens;
    for (const auto& piece : pieces) std::ranges::copy(piece.tokens, std::back_inserter(tokens));
    const PrefillResult result = reuser.Run(pieces, {.user = user});
    EXPECT_LT(MeanKl(AllLogits(*reuser.model, tokens), result.logits), kSame);
    return result.report.exact_tokens;
  }

  // Goes on from a result, a token at a time.
  static std::vector<float> Decode(Reuser& reuser, PrefillResult result, int first,
                                   std::span<const TokenId> tokens) {
    result.rows.Append(*reuser.memory->pool().rows().Allocate(tokens.size()));
    std::vector<float> logits;
    for (int i = 0; i < tokens.size(); ++i) {
      Sequence sequence{.slots = result.rows.slots().first(first + i + 1),
                        .decodes = true,
                        .state = {result.state.slots(), {{1, result.state.slots()}}}};
      sequence.Compute(first + i, tokens.subspan(i, 1));
      Must(reuser.scheduler.Run({.pool = &reuser.memory->pool(), .sequences = {&sequence}}));
      std::ranges::copy(sequence.logits, std::back_inserter(logits));
    }
    return logits;
  }
};
TEST_ON_EVERY_BACKEND(Hybrids);

TEST_P(Hybrids, AgreeWithTheCpuWholeSplitAndQuantized) {
  const auto tokens = RandomTokens(99, 4);
  const auto cpu = OpenReference();
  for (const int bits : {0, 4}) {
    const auto expected = AllLogits(*RandomModel(*cpu, HybridConfig(), bits), tokens);
    EXPECT_LT(MeanKl(expected, AllLogits(*RandomModel(*backend_, HybridConfig(), bits), tokens)),
              kSame);
    if (GetParam() == "cuda" || bits > 0) continue;  // It may have one GPU.
    EXPECT_LT(MeanKl(expected, AllLogits(*RandomModel(*Must(Open(2)), HybridConfig()), tokens)),
              kSame);
    EXPECT_THAT(Model::Check(*MakeCpuBackend({.ranks = 4}), HybridConfig()),
                FailsWith(Unimplemented, "4 ranks"));
  }
}

TEST_P(Hybrids, StreamsInOneBatchEachGoOnFromTheirOwnState) {
  Reuser reuser(*backend_, HybridConfig());
  std::vector<std::vector<float>> logits(5);
  const auto tokens_of = [](int i) { return RandomTokens(9 + i * i * i, i); };
  {
    std::vector<std::jthread> streams;
    streams.reserve(logits.size());
    for (int i = 0; i < logits.size(); ++i) {
      streams.emplace_back([&, i] {
        const auto tokens = tokens_of(i);
        const int size = tokens.size() - 8;
        const bool before_last = i % 2 == 0;
        PrefillResult result = reuser.Run({{{tokens.begin(), tokens.begin() + size}}},
                                          {.state_before_last = before_last});
        const int first = size - (before_last ? 1 : 0);
        result.rows.Truncate(first);
        logits[i] = Decode(reuser, std::move(result), first, std::span(tokens).subspan(first));
      });
    }
  }
  for (int i = 0; i < logits.size(); ++i)
    EXPECT_LT(MeanKl(AllLogits(*reuser.model, tokens_of(i)), logits[i]), kSame) << i;

  // The control: behind the same rows, another prompt's state gives other logits.
  const auto tokens = tokens_of(4);
  PrefillResult result = reuser.Run({{{tokens.begin(), tokens.end() - 2}}});
  result.state = reuser.Run({Text(40, 0)}).state;
  EXPECT_GT(MeanKl(AllLogits(*reuser.model, tokens),
                   Decode(reuser, std::move(result), tokens.size() - 2, std::span(tokens).last(2))),
            5 * kSame);
}

TEST_P(Hybrids, APromptGoesOnFromTheLastTurnOrFromWhereOthersForked) {
  Reuser reuser(*backend_, HybridConfig());
  const auto system = Text(70, 0);
  EXPECT_EQ(Reused(reuser, {system, Text(40, 1)}), 0);
  EXPECT_EQ(Reused(reuser, {system, Text(40, 1)}), 109);
  EXPECT_EQ(Reused(reuser, {system, Text(40, 1), Text(50, 2)}), 109);
  EXPECT_EQ(Reused(reuser, {system, Text(40, 1), Text(50, 2), Text(3, 3)}), 159);
  EXPECT_EQ(Reused(reuser, {system, Text(45, 4)}), 0);
  EXPECT_EQ(Reused(reuser, {system, Text(45, 5)}), 70);
  EXPECT_EQ(Reused(reuser, {system, Text(40, 1)}, "ben"), 0);
  EXPECT_EQ(
      reuser.Run({system, Text(40, 1)}, {.mode = Mode::kFull, .user = "ana"}).report.exact_tokens,
      0);
}

TEST_P(Hybrids, StatesAreSavedInAnySliceOfALongPrefill) {
  if (GetParam() == "simulator" || GetParam() == "cuda")
    GTEST_SKIP() << "its passes take the whole context";
  Reuser reuser(*backend_, HybridConfig());
  // Two slices of 700 tokens.
  for (const int fork : {699, 700, 701}) {
    reuser.memory->WithdrawAll();
    const auto shared = Text(fork, 0);
    EXPECT_EQ(Reused(reuser, {shared, Text(5, 1)}), 0);
    EXPECT_EQ(Reused(reuser, {shared, Text(1400 - fork, 2)}), 0);
    EXPECT_EQ(Reused(reuser, {shared, Text(2, 3)}), fork);
    EXPECT_EQ(Reused(reuser, {shared, Text(1400 - fork, 2), Text(1, 4)}), 1399);
  }
}

TEST_P(Hybrids, ANoteIsComputedAndItsStatesGoWithIt) {
  Reuser reuser(*backend_, HybridConfig());
  const Reuser::Piece note{RandomTokens(60, 7), "A"};
  EXPECT_THAT(reuser.encoder.Encode({note.tokens}, Uninterrupted),
              FailsWith(Unimplemented, "exactly"));
  EXPECT_EQ(Reused(reuser, {note, Text(9, 1)}), 0);
  EXPECT_EQ(Reused(reuser, {note, Text(9, 1)}), 68);
  reuser.memory->Withdraw({"A"});
  const RowAllocator& rows = reuser.memory->pool().rows();
  EXPECT_EQ(rows.available(), rows.capacity());
}

TEST_P(Hybrids, ASmallPoolSavesFewerStatesAndStaysRight) {
  Reuser reuser(*backend_, HybridConfig());
  const int state = reuser.model->config().state_rows();
  for (const int states : {1, 2, 3, 4}) {
    const int rows = states * state + 140;
    reuser.memory = Must(KvMemory::Create(*reuser.model, {rows, rows}));
    int reused = 0;
    for (const int seed : {1, 1, 2, 2, 3, 1})
      reused += Reused(reuser, {Text(70, 0), Text(60, seed)});
    EXPECT_EQ(reused > 0, states > 1) << states;
  }
}

}  // namespace
}  // namespace memshift
