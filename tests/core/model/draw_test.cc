#include <cmath>

#include "tests/support/pass_test.h"

namespace memshift {
namespace {

class Draw : public PassTest {
 protected:
  // One for each rule, from the same logits.
  std::vector<Drawn> DrawFrom(const std::vector<float>& logits,
                              const std::vector<DrawRule>& rules) {
    Device& device = backend_->device(0);
    const int rows = rules.size();
    std::vector<DrawRow> table;
    std::vector<float> all;
    for (const DrawRule& rule : rules) {
      table.push_back(rule.row);
      all.insert(all.end(), logits.begin(), logits.end());
    }
    std::vector<Drawn> drawn(rows);
    const auto upload = [&]<typename T>(const std::vector<T>& values) {
      Buffer buffer = Must(device.Allocate(values.size() * sizeof(T)));
      Must(device.Copy(buffer.get(), values.data(), values.size() * sizeof(T)));
      return Tensor<T>{std::move(buffer)};
    };
    const auto on_device = upload(all);
    const auto own_rows = upload(table);
    const auto scratch = upload(std::vector<DrawOp::Candidate>(rows * DrawOp::kColumns));
    const auto out = upload(drawn);
    const DrawOp op{{on_device.data(), rows, static_cast<int>(logits.size())},
                    own_rows.data(),
                    scratch.data(),
                    out.data()};
    Must(backend_->Execute([&] { device.Run(op); }, {}));
    Must(device.Copy(drawn.data(), out.data(), rows * sizeof(Drawn)));
    return drawn;
  }
};
INSTANTIATE_TEST_SUITE_P(On, Draw, testing::Values("simulator", "cuda"),
                         [](const auto& test) { return test.param; });

TEST_P(Draw, GivesEachTokenTheChanceThatTheOptionsLeaveIt) {
  constexpr int kDraws = 3000;
  // Two of the likely tokens share a column.
  const int likely[] = {1030, 6, 700, 1099, 0};
  const double weights[] = {0.4, 0.3, 0.15, 0.1, 0.05};
  std::vector<float> logits(1100, -30);
  for (int i = 0; i < 5; ++i) logits[likely[i]] = 3 + 2 * std::log(weights[i]);
  for (auto [options, kept] : {std::pair{SamplingOptions{}, 5},
                               {{.top_p = 0.8}, 3},
                               {{.top_k = 4}, 4},
                               {{.top_p = 0.8, .top_k = 3}, 2},
                               {{.top_p = 0.8, .min_p = 0.3}, 2}}) {
    options.temperature = 2;
    Sampler sampler(options);
    std::vector<DrawRule> rules(kDraws);
    for (DrawRule& rule : rules) rule = sampler.Delegate().value_or(DrawRule());
    const std::vector<Drawn> drawn = DrawFrom(logits, rules);
    std::map<TokenId, int> counts;
    int admitted = 0;
    for (int i = 0; i < kDraws; ++i) {
      const bool is_sure = rules[i].Admits(drawn[i]);
      admitted += is_sure;
      ++counts[sampler.Settle(drawn[i].token,
                              std::span(logits).first(is_sure ? 0 : logits.size()))];
    }
    const double total = std::accumulate(weights, weights + kept, 0.0);
    EXPECT_NEAR(static_cast<double>(admitted) / kDraws, total, 0.03) << kept;
    for (int i = 0; i < 5; ++i) {
      EXPECT_NEAR(static_cast<double>(counts[likely[i]]) / kDraws,
                  i < kept ? weights[i] / total : 0, i < kept ? 0.03 : 0)
          << kept << " " << i;
    }
  }
}

TEST_P(Draw, TakesTheFirstOfTheLikeliestAndAdmitsNothingBesideANan) {
  std::vector<float> logits(2500, 1);
  logits[2100] = logits[1500] = 2;
  const DrawRule greedy;
  EXPECT_EQ(DrawFrom(logits, {greedy})[0].token, 1500);
  EXPECT_TRUE(greedy.Admits(DrawFrom(logits, {greedy})[0]));
  logits[7] = NAN;
  EXPECT_FALSE(greedy.Admits(DrawFrom(logits, {greedy})[0]));
}

TEST_P(Draw, APassDownloadsOnlyTheLogitsThatAreNeeded) {
  std::vector<Request> requests;
  for (const int size : {5, 9, 7}) requests.push_back(MakeRequest(RandomTokens(size, size)));
  requests[0].sequence.logit_rows = 2;
  requests[1].sequence.draw.emplace();
  requests[2].sequence.draw = {.keeps_logits = true};
  Sequence* const batch[] = {&requests[0].sequence, &requests[1].sequence, &requests[2].sequence};
  Must(ForwardPass(*model_).Run(*pool_, batch));
  EXPECT_EQ(batch[0]->logits.size(), 2 * 304);
  EXPECT_TRUE(batch[1]->logits.empty());
  const auto alone = AllLogits(*model_, RandomTokens(9, 9));
  EXPECT_EQ(batch[1]->drawn, Likeliest(std::span(alone).last(304)));
  EXPECT_EQ(batch[2]->drawn, Likeliest(batch[2]->logits));
}

}  // namespace
}  // namespace memshift
