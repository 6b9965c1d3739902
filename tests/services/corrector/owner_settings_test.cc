#include "services/corrector/audit/owner_settings.h"

#include <gtest/gtest.h>

namespace memshift {
namespace {

class Owners : public testing::Test {
 protected:
  // One audit of Ana's present setting for each letter: c if the answer changed.
  GuardSetting Audit(std::string_view results) {
    for (const char result : results) {
      owners_.Record(ana_, owners_.Find(ana_, now_), result == 'c', now_);
    }
    return owners_.Find(ana_, now_);
  }

  OwnerSettings owners_;
  const OwnerSettings::Owner ana_{"tenant", "ana"};
  absl::Time now_ = absl::UnixEpoch();
};

TEST_F(Owners, RareChangesMoveNobody) {
  EXPECT_EQ(Audit("c..c.....c........c"), GuardSetting::kNormal);
  EXPECT_TRUE(owners_.IsWatched(ana_, now_));
  Audit("........");
  EXPECT_FALSE(owners_.IsWatched(ana_, now_));
}

TEST_F(Owners, FrequentOnesMoveTheirOwnerAloneAStepAtATimeAndForATerm) {
  EXPECT_EQ(Audit("c.c..c"), GuardSetting::kCautious);
  for (int i = 0; i < 5; ++i) owners_.Record(ana_, GuardSetting::kNormal, true, now_);
  EXPECT_EQ(Audit("cc"), GuardSetting::kCautious);
  EXPECT_EQ(Audit("c"), GuardSetting::kExact);
  EXPECT_EQ(owners_.Find({"other", "ana"}, now_), GuardSetting::kNormal);
  now_ += OwnerSettings::kTerm;
  EXPECT_EQ(Audit("c"), GuardSetting::kNormal);
}

TEST_F(Owners, AnErasedOwnerIsForgotten) {
  Audit("ccc");
  owners_.Forget([](const auto& owner) { return owner.second == "ana"; });
  EXPECT_EQ(Audit(""), GuardSetting::kNormal);
}

}  // namespace
}  // namespace memshift
