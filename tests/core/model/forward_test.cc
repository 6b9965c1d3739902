#include <dlfcn.h>

#include "tests/support/pass_test.h"

namespace memshift {
namespace {

class Forward : public PassTest {
 protected:
  static int SimulatedGraphLaunches() {
    if (GetParam() != "simulator") return 0;
    void* simulator = dlopen(SimulatorPath().c_str(), RTLD_NOW);
    return reinterpret_cast<int (*)()>(dlsym(simulator, "SimulatedGraphLaunches"))();
  }
};
TEST_ON_EVERY_BACKEND(Forward);

TEST_P(Forward, AgreesWithTheCpuInFloat) {
  const auto tokens = RandomTokens(301, 1);
  const auto cpu = OpenReference();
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

TEST_P(Forward, OtherFamiliesAndQuantizedWeightsAgreeInPrefillDecodeAndSplit) {
  const auto tokens = RandomTokens(130, 5);
  const auto cpu = OpenReference();
  const auto plain = AllLogits(*RandomModel(*cpu, VariedConfig()), tokens);
  for (const int bits : {0, 8, 4}) {
    SCOPED_TRACE(bits);
    const auto expected = AllLogits(*RandomModel(*cpu, VariedConfig(), bits), tokens);
    EXPECT_EQ(plain == expected, bits == 0);
    const auto model = RandomModel(*backend_, VariedConfig(), bits);
    EXPECT_LT(MeanKl(expected, AllLogits(*model, tokens)), 5 * kSameKl);

    const auto pool = Must(KvPool::Create(*backend_, model->config().kv(), tokens.size()));
    const Rows rows = *pool->rows().Allocate(tokens.size());
    std::vector<float> logits;
    for (int first = 0, count = 100; first < tokens.size(); first += std::exchange(count, 1)) {
      Sequence sequence{.slots = rows.slots().first(first + count), .decodes = count == 1};
      sequence.Compute(first, std::span(tokens).subspan(first, count));
      Sequence* const batch[] = {&sequence};
      Must(ForwardPass(*model).Run(*pool, batch));
      logits.insert(logits.end(), sequence.logits.begin(), sequence.logits.end());
    }
    EXPECT_LT(MeanKl(expected, logits), 5 * kSameKl);
    if (GetParam() == "cuda") continue;  // The test below says whether there are two GPUs.
    EXPECT_LT(
        MeanKl(expected, AllLogits(*RandomModel(*Must(Open(2)), VariedConfig(), bits), tokens)),
        5 * kSameKl);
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

}  // namespace
}  // namespace memshift
