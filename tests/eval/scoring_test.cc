#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "eval/harness/f1.h"
#include "eval/harness/statistics.h"

namespace memshift {
namespace {

TEST(AnswerF1, IgnoresCasePunctuationArticlesAndEndings) {
  EXPECT_EQ(AnswerF1("The PAINTINGS, and a Café!", "painted CAFÉ", Category::kSingleHop), 1);
  EXPECT_EQ(AnswerF1("7 May,\n2023.", "7 May 2023", Category::kTemporal), 1);
  EXPECT_EQ(AnswerF1("", "the", Category::kSingleHop), 0);
  EXPECT_EQ(AnswerF1("is", "I", Category::kSingleHop), 0);
}

TEST(AnswerF1, CountsAWordAsOftenAsBothSidesHaveIt) {
  EXPECT_DOUBLE_EQ(AnswerF1("dog dog dog cat", "dog dog", Category::kSingleHop), 2.0 / 3);
}

TEST(AnswerF1, CutsAnOpenDomainAnswerAndSplitsAMultiHopOne) {
  EXPECT_EQ(AnswerF1("likely no", "Likely no; she never says so", Category::kOpenDomain), 1);
  EXPECT_DOUBLE_EQ(AnswerF1("pottery class, golf", "pottery, camping", Category::kMultiHop),
                   1.0 / 3);
  EXPECT_DOUBLE_EQ(AnswerF1("pottery class, golf", "pottery, camping", Category::kSingleHop), 0.4);
}

TEST(Statistics, AnIntervalHoldsTheTrueMeanAboutNineteenTimesInTwenty) {
  std::mt19937 random(1);
  int held = 0;
  for (int round = 0; round < 200; ++round) {
    std::vector<double> values(60);
    for (double& value : values) value = std::normal_distribution(3.0, 2.0)(random);
    const auto [low, high] = Mean(values).interval;
    held += low < 3 && 3 < high;
  }
  EXPECT_GE(held, 180);
  EXPECT_LE(held, 198);
}

TEST(Statistics, PairingCancelsWhatTheCasesShare) {
  const std::vector<double> bottom{1, 10, 100, 1000};
  const Estimate ratio = PairedRatio(std::vector<double>{0.5, 5, 50, 500}, bottom);
  EXPECT_EQ(ratio.value, 0.5);
  EXPECT_EQ(ratio.interval, (std::array{0.5, 0.5}));
  EXPECT_TRUE(std::isnan(PairedRatio(bottom, std::vector<double>(4)).value));
  EXPECT_TRUE(std::isnan(Mean(std::vector<double>{1}).interval[0]));
}

}  // namespace
}  // namespace memshift
