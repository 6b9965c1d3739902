#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "core/text/tokenizer/regex.h"
#include "nlohmann/json_fwd.hpp"

namespace memshift {

// Where a piece of text stands, which decides whether it gets a prefix space.
enum class TextPlace {
  kPromptStart,
  kAfterToken,    // After an added token, or after a cut that the tokenizer itself made.
  kContinuation,  // After text that was tokenized apart. Never gets a prefix space.
};

// The "pre_tokenizer" stage of tokenizer.json: cuts text into the words that BPE sees.
class PreTokenizer {
 public:
  using WordSink = absl::FunctionRef<void(std::string_view)>;

  static absl::StatusOr<PreTokenizer> Parse(const nlohmann::json& stage);

  // Byte-level words stay raw bytes; the vocabulary is converted to match.
  absl::Status Split(std::string_view text, TextPlace place, WordSink sink) const {
    return SplitFrom(0, text, place, sink);
  }

  bool byte_level() const { return byte_level_; }

 private:
  // Every supported step is: respell spaces, add a prefix space, cut by a pattern.
  struct Step {
    enum Prefix { kNever, kFirst, kAlways };

    std::string space = " ";
    Prefix prefix = kNever;
    std::optional<Regex> pattern;
    bool drops_gaps = false;
  };

  static absl::StatusOr<Step> ParseStep(const nlohmann::json& config);
  absl::Status SplitFrom(size_t step_index, std::string_view text, TextPlace place,
                         WordSink sink) const;

  std::vector<Step> steps_;
  bool byte_level_ = false;
};

}  // namespace memshift
