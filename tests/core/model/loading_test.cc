#include <fstream>
#include <nlohmann/json.hpp>

#include "kernels/cpu/cpu_backend.h"
#include "tests/support/random_model.h"
#include "tests/support/test_folder.h"

namespace memshift {
namespace {

using nlohmann::json;

absl::StatusOr<ModelConfig> ParseWith(const char* changes, int max_context = 0) {
  json config = json::parse(R"({"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 64,
    "intermediate_size": 96, "vocab_size": 100, "max_position_embeddings": 8192,
    "num_attention_heads": 4, "num_key_value_heads": 2})");
  config.update(json::parse(changes));
  return ParseModelConfig(config.dump(), max_context);
}

TEST(ModelConfig, RefusesWhatThePassLacksByName) {
  Must(ParseWith("{}"));
  for (const auto& [changes, name] :
       {std::pair{R"({"model_type": "gemma2"})", "gemma2"},
        {R"({"model_type": "qwen3_5"})", "qwen3_5"},
        {R"({"layer_types": ["full_attention", "mamba"]})", "mamba"},
        {R"({"num_local_experts": 8})", "num_local_experts"},
        {R"({"rope_scaling": {"type": "dynamic", "factor": 2}})", "dynamic"},
        {R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor"},
        {R"({"quantization_config": {"quant_method": "bitsandbytes"}})", "bitsandbytes"},
        {R"({"quantization_config": {"quant_method": "awq", "version": "GEMV"}})", "gemv"},
        {R"({"quantization_config": {"quant_method": "gptq", "checkpoint_format": "marlin"}})",
         "marlin"},
        {R"({"hidden_act": "gelu"})", "gelu"},
        {R"({"architectures": ["LlamaForSequenceClassification"]})", "SequenceClassification"}}) {
    EXPECT_THAT(ParseWith(changes), FailsWith(Unimplemented, name)) << changes;
  }
}

TEST(ModelConfig, HasAWindowOnlyWhereItSlides) {
  const char* const mistral = R"({"model_type": "mistral", "sliding_window": 4096})";
  EXPECT_EQ(Must(ParseWith(mistral)).widest_window(), 4096);
  EXPECT_EQ(Must(ParseWith(mistral, 4096)).widest_window(), 0);
  EXPECT_EQ(Must(ParseWith(R"({"model_type": "qwen2", "sliding_window": 64})")).widest_window(), 0);
}

TEST(ModelConfig, ReadsTheTextPartOfGemmaAsVersion4WroteIt) {
  const ModelConfig config =
      Must(ParseModelConfig(R"({"model_type": "gemma3", "eos_token_id": [1, 106],
    "architectures": ["Gemma3ForConditionalGeneration"], "text_config": {"model_type": "gemma3_text",
    "hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34, "sliding_window": 1024,
    "rope_scaling": {"factor": 8.0, "rope_type": "linear"}}})"));
  EXPECT_EQ(config.heads.head_dim, 256);
  EXPECT_THAT(config.stop_tokens, testing::ElementsAre(1, 106));
  const AttentionSpec& local = config.layers[4].attention;
  const AttentionSpec& global = config.layers[5].attention;
  EXPECT_EQ(std::tuple(local.window, local.rope.theta, local.rope.kind),
            std::tuple(1024, 1e4, Rope::Kind::kDefault));
  EXPECT_EQ(std::tuple(global.window, global.rope.theta, global.rope.factor),
            std::tuple(0, 1e6, 8));
}

TEST(ModelConfig, NamesAMalformedField) {
  EXPECT_THAT(ParseWith(R"({"hidden_size": -1})"), FailsWith(InvalidArgument, "hidden_size"));
  EXPECT_THAT(ParseWith(R"({"num_key_value_heads": 3})"), FailsWith(InvalidArgument, "3 KV heads"));
  EXPECT_THAT(ParseModelConfig("{\"model_type\": "), FailsWith(InvalidArgument, "malformed"));
}

class OneWeightChanged : public Checkpoint {
 public:
  bool Has(const std::string& /*name*/) const override { return false; }
  absl::StatusOr<std::vector<Bf16>> Read(const std::string& name,
                                         const std::vector<int64_t>& shape) const override {
    auto values = RandomCheckpoint(1)->Read(name, shape);
    if (name == "model.layers.3.mlp.down_proj.weight") values->back().bits ^= 1;
    return values;
  }
};

TEST(Model, TheFingerprintTellsApartOneWeightTheTokenizerAndEachSetting) {
  const auto backend = MakeCpuBackend();
  const auto fingerprint = [&](const ModelConfig& config, const Checkpoint& weights,
                               const char* text) {
    return Must(Model::Load(*backend, config, weights, text))->fingerprint();
  };
  ModelConfig config = SmallConfig();
  const std::string base = fingerprint(config, *RandomCheckpoint(1), "a");
  EXPECT_EQ(fingerprint(config, *RandomCheckpoint(1), "a"), base);
  EXPECT_NE(fingerprint(config, OneWeightChanged(), "a"), base);
  EXPECT_NE(fingerprint(config, *RandomCheckpoint(1), "b"), base);
  std::vector others(5, config);
  others[0].layers[0].attention.rope.theta += 1;
  others[1].layers[2].attention.rope.share = 0;
  others[2].layers[3].attention.window = 9;
  others[3].layers[1].feed_forward.activation = Activation::kGelu;
  others[4].scales.residuals = 0.5;
  for (const ModelConfig& other : others)
    EXPECT_NE(fingerprint(other, *RandomCheckpoint(1), "a"), base);
  EXPECT_NE(RandomModel(*backend, config, 8)->fingerprint(), RandomModel(*backend)->fingerprint());
}

TEST(Model, RefusesAnImpossibleSplit) {
  for (const int ranks : {3, 8}) {
    EXPECT_THAT(
        Model::Load(*MakeCpuBackend({.ranks = ranks}), SmallConfig(), *RandomCheckpoint(1), ""),
        FailsWith(InvalidArgument, "cannot be split"));
  }
}

class Safetensors : public testing::Test {
 protected:
  Safetensors() {
    const std::string header = R"({"__metadata__": {"format": "pt"},
      "b": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]},
      "h": {"dtype": "F16", "shape": [1, 2], "data_offsets": [4, 8]},
      "f": {"dtype": "F32", "shape": [1], "data_offsets": [8, 12]}})";
    const uint64_t size = header.size();
    const uint16_t data[] = {0x3f80, 0xc000, 0x3800, 0x0200, 0, 0x4040};
    file_ = std::string(reinterpret_cast<const char*>(&size), sizeof size) + header +
            std::string(reinterpret_cast<const char*>(data), sizeof data);
  }

  absl::StatusOr<std::unique_ptr<Checkpoint>> Open(const std::string& bytes) {
    std::ofstream(folder_.path() / "model.safetensors") << bytes;
    return OpenSafetensors(folder_.path());
  }

  TestFolder folder_;
  std::string file_;
};

TEST_F(Safetensors, ReadsEachFloatTypeAndChecksNamesAndShapes) {
  const auto file = Must(Open(file_));
  EXPECT_EQ(Must(file->Read("b", {2})), (std::vector{ToBf16(1), ToBf16(-2)}));
  EXPECT_EQ(Must(file->Read("h", {1, 2})), (std::vector{ToBf16(0.5), ToBf16(0x1p-15)}));
  EXPECT_EQ(Must(file->Read("f", {1})), std::vector{ToBf16(3)});
  EXPECT_THAT(Message(file->Read("b", {3}).status()), testing::HasSubstr("shape"));
  EXPECT_THAT(Message(file->Read("absent", {1}).status()), testing::HasSubstr("absent"));
}

TEST_F(Safetensors, AFileCutAnywhereIsRefusedByName) {
  for (size_t size = 0; size < file_.size(); ++size) {
    EXPECT_THAT(Message(Open(file_.substr(0, size)).status()),
                testing::HasSubstr("model.safetensors"))
        << size;
  }
}

TEST_F(Safetensors, ADamagedHeaderGivesAnErrorOrATensorOfTheRightSize) {
  std::mt19937 random(6);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes = file_;
    bytes[random() % bytes.size()] = "0189-e.,\"[]{}\xff"[random() % 14];
    const auto file = Open(bytes);
    if (!file.ok()) continue;
    const auto values = (*file)->Read("b", {2});
    EXPECT_TRUE(!values.ok() || values->size() == 2);
  }
}

TEST(Sampler, DrawsInProportionWithinTheNucleus) {
  const std::vector<float> logits{std::log(0.2F), std::log(0.5F), std::log(0.3F)};
  const auto shares = [&](const SamplingOptions& options) {
    Sampler sampler(options);
    std::vector<double> counts(3);
    for (int i = 0; i < 10000; ++i) counts[sampler.Next(logits)] += 1e-4;
    return counts;
  };
  const auto near = [](const std::vector<double>& expected) {
    return testing::Pointwise(testing::DoubleNear(0.02), expected);
  };
  EXPECT_THAT(shares({}), near({0.2, 0.5, 0.3}));
  EXPECT_THAT(shares({.temperature = 0}), near({0, 1, 0}));
  EXPECT_THAT(shares({.temperature = 0.5}), near({4 / 38.0, 25 / 38.0, 9 / 38.0}));
  EXPECT_THAT(shares({.top_p = 0.7}), near({0, 0.625, 0.375}));
  EXPECT_THAT(shares({.top_p = 0}), near({0, 1, 0}));
}

}  // namespace
}  // namespace memshift
