#include <filesystem>

#include "base/file.h"
#include "tests/fuzz/targets.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

TEST(FuzzInputs, EachSeedIsValidAndNoEarlierFindComesBack) {
  for (const auto& [name, target] : FuzzTargets()) {
    for (const auto& file : std::filesystem::directory_iterator(
             std::filesystem::path(__FILE__).parent_path() / "inputs" / name)) {
      const bool valid = target(Must(ReadFile(file)));
      EXPECT_TRUE(valid || !file.path().filename().string().starts_with("seed")) << file;
    }
  }
}

}  // namespace
}  // namespace memshift
