#include "core/reuse/need.h"

#include <numeric>

#include "tests/core/reuse/reuse_test.h"

namespace memshift {
namespace {

using Needs = BackendTest;
TEST_ON_EVERY_BACKEND(Needs);

constexpr int kNoteTokens = 40;

// Three notes of the tokens 0 to 119, but each starting with 500, and then the question.
std::vector<double> NeedFor(Backend& backend, const std::vector<TokenId>& question) {
  Reuser reuser(backend);
  reuser.Note('A', kNoteTokens);
  std::vector<TokenId> prompt(3 * kNoteTokens);
  std::iota(prompt.begin(), prompt.end(), 0);
  std::vector<ReusedChunk> chunks;
  for (int first = 0; first < std::ssize(prompt); first += kNoteTokens) {
    prompt[first] = 500;
    chunks.push_back({.chunk = reuser.chunks["A"], .first_position = first});
  }
  prompt.insert(prompt.end(), question.begin(), question.end());
  return EstimateNeed({.prompt = prompt, .chunks = chunks});
}

TEST_P(Needs, AreSharesWhateverTheQuestion) {
  for (const std::vector<TokenId>& question :
       {std::vector<TokenId>(), {400}, {500}, {60, 60}, RandomTokens(300, 1)}) {
    const std::vector<double> need = NeedFor(*backend_, question);
    ASSERT_EQ(need.size(), 3 * kNoteTokens);
    EXPECT_GT(std::ranges::min(need), 0);
    EXPECT_NEAR(std::accumulate(need.begin(), need.end(), 0.0), 1, 1e-9);
  }
}

TEST_P(Needs, RiseMostJustAfterARareWordOfTheQuestion) {
  const std::vector<double> unrelated = NeedFor(*backend_, {400});
  std::vector<double> rise = NeedFor(*backend_, {60});
  for (size_t i = 0; i < rise.size(); ++i) rise[i] /= unrelated[i];
  EXPECT_EQ(std::ranges::max_element(rise) - rise.begin(), 61);
  EXPECT_GT(rise[45], 1);  // in the same note
  EXPECT_LT(rise[85], 1);

  EXPECT_LT(NeedFor(*backend_, {500})[41] / unrelated[41], rise[61] / 2);  // in every note
}

TEST_P(Needs, ReadOnlyTheEndOfALongQuestion) {
  std::vector<TokenId> question(100, 400);
  const std::vector<double> unrelated = NeedFor(*backend_, question);
  question.front() = 60;
  EXPECT_EQ(NeedFor(*backend_, question), unrelated);
  question.back() = 60;
  EXPECT_NE(NeedFor(*backend_, question), unrelated);
}

}  // namespace
}  // namespace memshift
