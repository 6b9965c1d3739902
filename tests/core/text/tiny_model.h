#pragma once

#include <fstream>

#include "core/text/tokenizer/tokenizer.h"
#include "nlohmann/json.hpp"
#include "tests/support/status.h"

namespace memshift {

// A model folder with a byte-fallback tokenizer in which each byte's id is its value.
class TinyModelTest : public testing::Test {
 protected:
  enum : TokenId { kSpace = 256, kOpen, kBos, kStart, kEnd, kThink, kTeapot };

  TinyModelTest() {
    std::string name = testing::TempDir() + "model-XXXXXX";
    folder_ = mkdtemp(name.data());
    for (int byte = 0; byte < 256; ++byte) {
      file_["model"]["vocab"][fmt::format("<0x{:02X}>", byte)] = byte;
    }
    Write("tokenizer_config.json",
          R"({"bos_token": "<s>", "eos_token": {"content": "<|im_end|>"}})");
  }

  ~TinyModelTest() override { std::filesystem::remove_all(folder_); }

  void Write(const char* name, const std::string& text) { std::ofstream(folder_ / name) << text; }

  absl::StatusOr<std::unique_ptr<Tokenizer>> LoadTokenizer() {
    Write("tokenizer.json", file_.dump());
    return Tokenizer::Load(folder_);
  }

  std::filesystem::path folder_;
  // Its merges can build <s>, which a trained vocabulary rarely allows.
  nlohmann::json file_ = nlohmann::json::parse(R"({
    "added_tokens": [
      {"id": 258, "content": "<s>", "special": true},
      {"id": 259, "content": "<|im_start|>", "special": true},
      {"id": 260, "content": "<|im_end|>", "special": true},
      {"id": 261, "content": "<think>"},
      {"id": 262, "content": "teapot"}],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
    "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}],
                       "special_tokens": {"<s>": {"ids": [258]}}},
    "model": {"type": "BPE", "byte_fallback": true, "merges": ["< s", "<s >"],
              "vocab": {"<": 60, ">": 62, "s": 115, "▁": 256, "<s": 257, "<s>": 258}}})");
};

}  // namespace memshift
