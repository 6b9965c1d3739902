#include "core/text/tokenizer/pre_tokenizer.h"

#include "core/text/tokenizer/config.h"
#include "core/text/tokenizer/normalizer.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

// GPT-2's word pattern, which "use_regex" implies.
constexpr std::string_view kByteLevelPattern =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

constexpr size_t kMaxSteps = 32;  // Splitting recurses once per step.

}  // namespace

absl::StatusOr<PreTokenizer::Step> PreTokenizer::ParseStep(const nlohmann::json& config) {
  const std::string type = config.at("type");
  Step step;
  std::string pattern;
  if (type == "Digits") {
    pattern = config.value("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)";
  } else if (type == "ByteLevel") {
    if (config.value("add_prefix_space", true)) step.prefix = Step::kAlways;
    if (config.value("use_regex", true)) pattern = kByteLevelPattern;
  } else if (type == "Split") {
    const std::string behavior = config.at("behavior");
    const bool inverts = config.value("invert", false);
    pattern = config.at("pattern").value("Regex", "");
    step.drops_gaps = behavior == "Removed" && inverts;
    if (behavior == "MergedWithPrevious" && !inverts &&
        config.at("pattern").value("String", "") == " ") {
      pattern = "[^ ]++ ?| ";
    } else if (behavior != "Isolated" && !step.drops_gaps) {
      return Unimplemented("Split behavior {} is not supported in this form", behavior);
    }
    if (pattern.empty()) return Unimplemented("pre-tokenizer Split needs a Regex pattern");
  } else if (type == "Metaspace") {
    step.space = config.at("replacement");
    if (step.space.empty()) return InvalidArgument("Metaspace has no replacement");
    const std::string scheme = config.value("prepend_scheme", "always");
    if (scheme != "never" && config.value("add_prefix_space", true)) {
      step.prefix = scheme == "first" ? Step::kFirst : Step::kAlways;
    }
    if (config.value("split", true)) {
      pattern = fmt::format(R"(\x{{{0:x}}}[^\x{{{0:x}}}]*)",
                            static_cast<uint32_t>(FirstCharacter(step.space).code));
    }
  } else {
    return Unimplemented("pre-tokenizer {} is not supported", type);
  }
  if (!pattern.empty()) {
    ASSIGN_OR_RETURN(step.pattern, Regex::Compile(pattern));
  }
  return step;
}

absl::StatusOr<PreTokenizer> PreTokenizer::Parse(const nlohmann::json& stage) {
  PreTokenizer result;
  for (const nlohmann::json* config : StepsOf(stage, "pretokenizers")) {
    if (result.byte_level_) {
      return Unimplemented("a pre-tokenizer after ByteLevel is not supported");
    }
    if (result.steps_.size() == kMaxSteps) return Unimplemented("too many pre-tokenizers");
    ASSIGN_OR_RETURN(Step step, ParseStep(*config));
    result.steps_.push_back(std::move(step));
    result.byte_level_ = config->at("type") == "ByteLevel";
  }
  return result;
}

absl::Status PreTokenizer::SplitFrom(size_t step_index, std::string_view text, TextPlace place,
                                     WordSink sink) const {
  if (text.empty()) return absl::OkStatus();
  if (step_index == steps_.size()) {
    sink(text);
    return absl::OkStatus();
  }
  const Step& step = steps_[step_index];
  const bool prefixed = (step.prefix == Step::kAlways && place != TextPlace::kContinuation) ||
                        (step.prefix == Step::kFirst && place == TextPlace::kPromptStart);
  std::string respelled;
  if (prefixed || step.space != " ") {
    respelled = ReplaceAll(text, " ", step.space);
    if (prefixed && !respelled.starts_with(step.space)) respelled.insert(0, step.space);
    text = respelled;
  }
  if (!step.pattern) return SplitFrom(step_index + 1, text, place, sink);

  std::vector<std::string_view> pieces;
  RETURN_IF_ERROR(step.pattern->Isolate(text, pieces, step.drops_gaps));
  for (const std::string_view piece : pieces) {
    RETURN_IF_ERROR(SplitFrom(step_index + 1, piece, place, sink));
    place = TextPlace::kAfterToken;
  }
  return absl::OkStatus();
}

}  // namespace memshift
