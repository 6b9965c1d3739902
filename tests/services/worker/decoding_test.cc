#include <set>

#include "base/file.h"
#include "core/model/sampler.h"
#include "services/worker/engines/slot_file.h"
#include "tests/support/status.h"
#include "tests/support/test_folder.h"

namespace memshift {
namespace {

TEST(Sampler, PenaltiesBiasAndConstraintsChangeTheLikeliestToken) {
  const std::vector<float> logits{3, 1.75, 0};
  const auto draw = [&](const SamplingOptions& options,
                        const std::function<bool(TokenId)>& allowed = {}) {
    Sampler sampler(options);
    std::vector<TokenId> tokens(5);
    for (TokenId& token : tokens) token = sampler.Next(logits, allowed);
    return tokens;
  };
  using testing::ElementsAre;
  EXPECT_THAT(draw({.temperature = 0, .frequency_penalty = 1}), ElementsAre(0, 0, 1, 0, 1));
  EXPECT_THAT(draw({.temperature = 0, .presence_penalty = 2}), ElementsAre(0, 1, 0, 0, 0));
  EXPECT_THAT(draw({.temperature = 0, .logit_bias = {{2, 4}}}), testing::Each(2));
  EXPECT_THAT(draw({.top_p = 0.1}, [](TokenId token) { return token == 2; }), testing::Each(2));
}

TEST(Sampler, TopKAndMinPCutTheTailAndRepetitionCountsThePrompt) {
  const std::vector<float> logits{2, 1.5, 1, -1};
  const auto drawn = [&](const SamplingOptions& options) {
    Sampler sampler(options);
    std::set<TokenId> tokens;
    for (int i = 0; i < 500; ++i) tokens.insert(sampler.Next(logits));
    return tokens.size();
  };
  EXPECT_EQ(drawn({}), 4);
  EXPECT_EQ(drawn({.top_k = 2}), 2);
  EXPECT_EQ(drawn({.min_p = 0.3}), 3);
  const TokenId prompt[] = {0};
  Sampler sampler({.temperature = 0, .repetition_penalty = 1.6}, prompt);
  for (const TokenId expected : {1, 0, 0}) EXPECT_EQ(sampler.Next(logits), expected);
}

TEST(Sampler, TokensThatAreTakenBackAreNotPenalized) {
  const std::vector<float> logits{3, 1.75, 0};
  Sampler sampler({.temperature = 0, .presence_penalty = 2});
  EXPECT_EQ(sampler.Next(logits), 0);
  sampler.Rewind({});
  EXPECT_EQ(sampler.Next(logits), 0);
  sampler.Rewind(std::vector<TokenId>{0});
  EXPECT_EQ(sampler.Next(logits), 1);
}

class SlotFiles : public testing::Test {
 protected:
  // One cell, whose keys and values are both `row`.
  std::string Write(const SlotFormat& format, const std::vector<float>& row) {
    std::vector<Bf16> block(2 * row.size());
    for (size_t i = 0; i < block.size(); ++i) block[i] = ToBf16(row[i % row.size()]);
    const std::filesystem::path path = folder_.path() / "slot";
    SlotWriter writer(path, format, config_, std::vector<TokenId>{7});
    writer.Add(0, 0, block);
    EXPECT_TRUE(writer.Finish().ok());
    return Must(ReadFile(path));
  }

  const TestFolder folder_;
  const ModelConfig config_{
      .family = Must(FindFamily("qwen2")), .layers = {{}}, .heads = {1, 1, 8}};
};

TEST_F(SlotFiles, HalvesAreRoundedAndStayFinite) {
  const std::string file =
      Write({.types = {1, 1}}, {0, 1, -2.5, 0x1p-24, 0x1.8p-24, 0x1.fep-15, 1e9, 0x1p-30});
  std::vector<uint16_t> halves(8);
  std::memcpy(halves.data(), file.data() + file.size() - 16, 16);
  EXPECT_THAT(halves, testing::ElementsAre(0, 0x3c00, 0xc100, 1, 2, 0x3fc, 0x7bff, 0));
}

TEST_F(SlotFiles, SlidingLayersGetACacheOfTheirOwnWithOnlyTheWindow) {
  ModelConfig config = config_;
  config.layers = {{{.window = 3, .slides = true}}, {}};
  const auto write = [&](bool has_two_caches) {
    const std::filesystem::path path = folder_.path() / "slot";
    SlotWriter writer(path, {.version = 2, .has_two_caches = has_two_caches}, config,
                      std::vector<TokenId>(10));
    for (const int layer : {0, 1}) writer.Add(layer, 0, std::vector<Bf16>(2 * 10 * 8));
    EXPECT_TRUE(writer.Finish().ok());
    return Must(ReadFile(path));
  };
  const std::string file = write(true);
  EXPECT_TRUE(Must(SlotFormat::Learn(file, config)).has_two_caches);
  EXPECT_LT(file.size(), (10 + 2) * 2 * 8 * sizeof(float) + 300);
  for (size_t size = 0; size < file.size(); ++size)
    EXPECT_FALSE(SlotFormat::Learn(file.substr(0, size), config).ok()) << size;
  config.layers[0].attention.window = 0;
  const std::string whole = write(false);
  EXPECT_FALSE(Must(SlotFormat::Learn(whole, config)).has_two_caches);
  config.layers[0].attention.window = 3;
  EXPECT_THAT(SlotFormat::Learn(whole, config), FailsWith(FailedPrecondition, "--max-context 3"));
}

TEST_F(SlotFiles, AFormatIsLearntFromAWholeFileOfAKnownVersionAlone) {
  std::string file;
  for (const uint32_t version : {2, 4}) {
    file = Write({.version = version, .transposed_values = true, .types = {0, 30}},
                 std::vector<float>(8));
    EXPECT_EQ(Must(SlotFormat::Learn(file, config_)).version, version);
  }
  const SlotFormat format = Must(SlotFormat::Learn(file, config_));
  EXPECT_TRUE(format.transposed_values);
  EXPECT_THAT(format.types, testing::ElementsAre(0, 30));
  EXPECT_FALSE(SlotFormat::Learn(file, {.layers = {{}}, .heads = {2, 2, 8}}).ok());
  for (size_t size = 0; size < file.size(); ++size) {
    EXPECT_FALSE(SlotFormat::Learn(file.substr(0, size), config_).ok()) << size;
  }
  file[4] = 3;
  EXPECT_THAT(SlotFormat::Learn(file, config_), FailsWith(FailedPrecondition, "version 3"));
}

}  // namespace
}  // namespace memshift
