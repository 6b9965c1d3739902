// Writes a GGUF file's vocabulary as a tokenizer.json.
#include <algorithm>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_replace.h"
#include "core/model/gguf/gguf.h"
#include "core/model/gguf/gguf_file.h"

namespace memshift {
namespace {

enum GgufTokenType { kNormalToken = 1, kUnknownToken = 2, kControlToken = 3, kUserToken = 4 };

// A file gives only a name for the way that its text is cut into words.
struct WordRule {
  std::string_view names;  // each between spaces
  std::string pattern;     // empty for GPT-2's
  bool splits_digits = false;
  bool ignores_merges = false;
  bool composes = false;  // to NFC
};

absl::StatusOr<WordRule> FindWordRule(const std::string& name) {
  const std::string ending = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const auto cased = [&](const std::string& tail) {
    return fmt::format("{0}{1}*{2}+{3}|{0}{1}+{2}*{3}", lead, upper, lower, tail);
  };
  const auto rule = [](const std::string& words, int digits, const char* after_signs) {
    return fmt::format(
        R"({}|\p{{N}}{{1,{}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n{}]*|\s*[\r\n]+|\s+(?!\S)|\s+)", words,
        digits, after_signs);
  };
  const std::string letters = ending + "|" + lead + R"(\p{L}+)";
  const WordRule rules[] = {
      {.names = " gpt-2 olmo "},
      {.names = " smollm refact starcoder ", .splits_digits = true},
      {.names = " llama3 llama-v3 llama-bpe smaug-bpe glm4 ",
       .pattern = rule(letters, 3, ""),
       .ignores_merges = true},
      {.names = " dbrx ", .pattern = rule(letters, 3, "")},
      {.names = " qwen2 deepseek-r1-qwen ", .pattern = rule(letters, 1, ""), .composes = true},
      {.names = " qwen35 ",
       .pattern = absl::StrReplaceAll(rule(letters, 1, ""), {{R"(\p{L}+)", R"([\p{L}\p{M}]+)"},
                                                             {R"(\s\p{L})", R"(\s\p{L}\p{M})"}}),
       .composes = true},
      {.names = " gpt-4o ", .pattern = rule(cased(ending + "?"), 3, "/"), .ignores_merges = true},
      {.names = " tekken ", .pattern = rule(cased(""), 1, "/"), .ignores_merges = true}};
  for (const WordRule& found : rules) {
    if (!name.empty() && found.names.find(" " + name + " ") != std::string_view::npos) return found;
  }
  return Unimplemented("the pre-tokenizer \"{}\" is not supported", name);
}

absl::Status WriteByteLevel(const nlohmann::json& metadata, nlohmann::json& out) {
  ASSIGN_OR_RETURN(const WordRule rule, FindWordRule(metadata.value("tokenizer.ggml.pre", "")));
  nlohmann::json steps = nlohmann::json::array();
  if (rule.splits_digits) steps.push_back({{"type", "Digits"}, {"individual_digits", true}});
  if (!rule.pattern.empty())
    steps.push_back(
        {{"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", rule.pattern}}}});
  steps.push_back(
      {{"type", "ByteLevel"}, {"add_prefix_space", false}, {"use_regex", rule.pattern.empty()}});
  out["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", steps}};
  if (rule.composes) out["normalizer"] = {{"type", "NFC"}};
  out["model"]["merges"] = metadata.at("tokenizer.ggml.merges");
  out["model"]["ignore_merges"] = rule.ignores_merges;
  return absl::OkStatus();
}

// SentencePiece joins any two neighbours that make a token, the one with the highest score first.
void WriteSentencePiece(const nlohmann::json& metadata, nlohmann::json& out) {
  const auto tokens = metadata.at("tokenizer.ggml.tokens").get<std::vector<std::string>>();
  absl::flat_hash_map<std::string, int> ids;
  for (int id = 0; id < tokens.size(); ++id) {
    if (metadata.at("tokenizer.ggml.token_type").at(id) == kNormalToken)
      ids.emplace(tokens[id], id);
  }
  std::vector<std::tuple<float, int, int, int>> merges;
  for (const auto& [token, id] : ids) {
    for (size_t cut = 1; cut < token.size(); ++cut) {
      const auto left = ids.find(token.substr(0, cut));
      const auto right = ids.find(token.substr(cut));
      if (left == ids.end() || right == ids.end()) continue;
      merges.emplace_back(-metadata.at("tokenizer.ggml.scores").at(id).get<float>(),
                          -static_cast<int>(cut), left->second, right->second);
    }
  }
  std::ranges::sort(merges);
  nlohmann::json& list = out["model"]["merges"] = nlohmann::json::array();
  for (const auto& [cost, longer_first, left, right] : merges)
    list.push_back(nlohmann::json::array({tokens[left], tokens[right]}));
  out["model"]["byte_fallback"] = true;
  nlohmann::json steps = nlohmann::json::array();
  if (metadata.value("tokenizer.ggml.add_space_prefix", 1) != 0) {
    steps.push_back({{"type", "Prepend"}, {"prepend", "▁"}});
    out["decoder"] = {{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}};
  }
  steps.push_back({{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", "▁"}});
  out["normalizer"] = {{"type", "Sequence"}, {"normalizers", steps}};
}

absl::Status WriteTokenizer(const nlohmann::json& metadata, GgufTokenizer& out) {
  nlohmann::json& pipeline = out.pipeline;
  const nlohmann::json& tokens = metadata.at("tokenizer.ggml.tokens");
  for (size_t id = 0; id < tokens.size(); ++id) {
    pipeline["model"]["vocab"].emplace(tokens.at(id).get<std::string>(), id);
    const int type = metadata.at("tokenizer.ggml.token_type").at(id);
    if (type != kControlToken && type != kUnknownToken && type != kUserToken) continue;
    pipeline["added_tokens"].push_back(
        {{"id", id}, {"content", tokens[id]}, {"special", type != kUserToken}});
  }
  for (const auto& [own, name] : {std::pair{"bos", "bos_token"},
                                  {"eos", "eos_token"},
                                  {"unknown", "unk_token"},
                                  {"padding", "pad_token"}}) {
    const auto& id =
        OptionalField(metadata, fmt::format("tokenizer.ggml.{}_token_id", own).c_str());
    if (!id.is_null()) out.config.named_tokens[name] = tokens.at(id.get<size_t>());
  }
  if (metadata.contains("tokenizer.chat_template"))
    out.config.templates["default"] = metadata["tokenizer.chat_template"];

  const std::string kind = metadata.at("tokenizer.ggml.model");
  const bool usually_has_bos =
      kind == "llama" || metadata.value("tokenizer.ggml.pre", "").starts_with("llama");
  if (metadata.value("tokenizer.ggml.add_bos_token", usually_has_bos ? 1 : 0) != 0) {
    nlohmann::json& step = pipeline["post_processor"] = {{"type", "TemplateProcessing"}};
    step["single"][0]["SpecialToken"]["id"] = "bos";
    step["special_tokens"]["bos"]["ids"][0] = metadata.at("tokenizer.ggml.bos_token_id");
  }
  if (kind == "gpt2") return WriteByteLevel(metadata, pipeline);
  if (kind != "llama") return Unimplemented("the tokenizer \"{}\" is not supported", kind);
  WriteSentencePiece(metadata, pipeline);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<GgufTokenizer> ReadGgufTokenizer(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  GgufTokenizer tokenizer;
  RETURN_IF_ERROR(CatchMalformed(path, [&] { return WriteTokenizer(file.metadata, tokenizer); }));
  return tokenizer;
}

}  // namespace memshift
