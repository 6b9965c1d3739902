// Builds a Tokenizer from a model's files.
#include <algorithm>
#include <set>

#include "core/text/tokenizer/config.h"
#include "core/text/tokenizer/spelling.h"
#include "core/text/tokenizer/tokenizer.h"

namespace memshift {
namespace {

using nlohmann::json;

constexpr int64_t kMaxVocabulary = 1 << 22;  // Bounds what a damaged id can make us allocate.

// Qwen's <tool_call> and <think> steer the model, yet are not marked special.
bool LooksLikeMarkup(std::string_view token) {
  return token.find_first_of("<>[]|") != std::string_view::npos;
}

std::string DecodedBytes(const std::string& token, bool byte_level) {
  if (byte_level) return ByteLevelBytes(token).value_or(token);
  if (const auto byte = FallbackByte(token)) return {static_cast<char>(*byte)};
  return ReplaceAll(token, kMetaspace, " ");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Load(const std::filesystem::path& model_dir) {
  const std::filesystem::path path = model_dir / "tokenizer.json";
  ASSIGN_OR_RETURN(const json file, ReadJsonObject(path));
  ASSIGN_OR_RETURN(const TokenizerConfig config, ReadTokenizerConfig(model_dir));
  return Make(file, config, path);
}

absl::StatusOr<std::unique_ptr<Tokenizer>> Tokenizer::Make(const json& file,
                                                           const TokenizerConfig& config,
                                                           const std::filesystem::path& place) {
  const auto eos = config.named_tokens.find("eos_token");
  std::unique_ptr<Tokenizer> tokenizer(new Tokenizer);
  RETURN_IF_ERROR(CatchMalformed(place, [&] {
    return tokenizer->Parse(file, eos == config.named_tokens.end() ? "" : eos->second);
  }));
  return tokenizer;
}

absl::Status Tokenizer::Parse(const json& file, const std::string& eos_spelling) {
  ASSIGN_OR_RETURN(normalizer_, Normalizer::Parse(OptionalField(file, "normalizer")));
  ASSIGN_OR_RETURN(pre_tokenizer_, PreTokenizer::Parse(OptionalField(file, "pre_tokenizer")));
  const bool byte_level = pre_tokenizer_.byte_level();

  const json& added = OptionalField(file, "added_tokens");
  std::set<TokenId> control_ids;
  for (const json& entry : added) {
    const std::string content = entry.at("content");
    if (entry.value("single_word", false)) {
      return Unimplemented("single_word on added token '{}' is not supported", content);
    }
    const AddedToken token = {.id = entry.at("id"),
                              .control = entry.value("special", false) || LooksLikeMarkup(content),
                              .lstrip = entry.value("lstrip", false),
                              .rstrip = entry.value("rstrip", false)};
    if (token.control) control_ids.insert(token.id);
    if (entry.value("normalized", false)) {
      normalized_tokens_.Add(normalizer_.Apply(content, /*continues=*/false), token);
    } else {
      raw_tokens_.Add(content, token);
    }
  }

  const json& model = file.at("model");
  ASSIGN_OR_RETURN(bpe_, Bpe::Parse(model, byte_level, control_ids));
  for (const auto& [token, id] : model.at("vocab").get_ref<const json::object_t&>()) {
    RETURN_IF_ERROR(SetTokenBytes(id, DecodedBytes(token, byte_level)));
    if (token == eos_spelling) eos_ = id.get<TokenId>();
  }
  for (const json& entry : added) {
    const std::string content = entry.at("content");
    const json& id = entry.at("id");
    // A normalized token swallowed the prefix space that the normalizer put in its pattern.
    const std::string matched =
        entry.value("normalized", false) ? normalizer_.Apply(content, false) : content;
    RETURN_IF_ERROR(SetTokenBytes(id, byte_level ? matched : DecodedBytes(matched, false)));
    if (entry.value("special", false)) {
      token_bytes_[id.get<TokenId>()].clear();
      special_tokens_[id] = content;
    }
    if (content == eos_spelling) eos_ = id.get<TokenId>();
  }

  RETURN_IF_ERROR(ParseDecoder(OptionalField(file, "decoder")));
  return ParsePostProcessor(OptionalField(file, "post_processor"));
}

absl::Status Tokenizer::SetTokenBytes(const json& id, std::string bytes) {
  const int64_t index = id;
  if (index < 0 || index >= kMaxVocabulary) {
    return InvalidArgument("token id {} is out of range", index);
  }
  if (index >= vocabulary_size()) token_bytes_.resize(index + 1);
  longest_token_bytes_ = std::max(longest_token_bytes_, bytes.size());
  token_bytes_[index] = std::move(bytes);
  return absl::OkStatus();
}

// The kind of vocabulary already fixes each token's bytes. This checks that the decoder agrees.
absl::Status Tokenizer::ParseDecoder(const json& stage) {
  for (const json* step : StepsOf(stage, "decoders")) {
    const std::string type = step->at("type");
    bool supported = type == "ByteFallback" || type == "Fuse";
    if (pre_tokenizer_.byte_level()) {
      supported = type == "ByteLevel";
    } else if (type == "Replace") {
      supported =
          step->at("pattern").value("String", "") == kMetaspace && step->at("content") == " ";
    } else if (type == "Strip") {
      supported = step->at("content") == " " && step->at("start") == 1 && step->at("stop") == 0;
      strips_leading_space_ = true;
    } else if (type == "Metaspace") {
      supported = step->value("replacement", "") == kMetaspace;
      strips_leading_space_ = step->value("prepend_scheme", "always") != "never";
    }
    if (!supported) return Unimplemented("decoder {} is not supported in this form", type);
  }
  return absl::OkStatus();
}

absl::Status Tokenizer::ParsePostProcessor(const json& stage) {
  for (const json* step : StepsOf(stage, "processors")) {
    const std::string type = step->at("type");
    if (type == "ByteLevel") continue;  // It only adjusts offsets.
    if (type != "TemplateProcessing") {
      return Unimplemented("post-processor {} is not supported", type);
    }
    const json& first = OptionalField(step->at("single").at(0), "SpecialToken");
    if (first.is_null()) continue;
    const std::string name = first.at("id");
    bos_ = step->at("special_tokens").at(name).at("ids").at(0).get<TokenId>();
    if (*bos_ < 0 || *bos_ >= vocabulary_size()) {
      return InvalidArgument("BOS id {} is out of range", *bos_);
    }
  }
  return absl::OkStatus();
}

}  // namespace memshift
