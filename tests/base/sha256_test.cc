#include "base/sha256.h"

#include <gtest/gtest.h>

#include "absl/strings/escaping.h"

namespace memshift {
namespace {

TEST(FieldHasher, MovingAByteBetweenFieldsChangesTheDigest) {
  EXPECT_NE(FieldHasher().Add("ab").Add("c").Finish(), FieldHasher().Add("a").Add("bc").Finish());
}

TEST(FieldHasher, AnEmptyFieldHashesAsEightZeroBytes) {
  EXPECT_EQ(absl::BytesToHexString(FieldHasher().Add("").Finish()),
            "af5570f5a1810b7af78caf4bc70a660f0df51e42baf91d4de5b2328de0e83dfc");
}

}  // namespace
}  // namespace memshift
