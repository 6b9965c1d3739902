// llama.cpp's Jinja, with the settings that transformers uses for chat.
#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace jinja {
struct program;
}

namespace memshift {

// Text, with a flag for each byte that says whether it may be part of a control token.
struct MixedText {
  std::string bytes;
  std::vector<bool> trusted;
};

// In a template's variables, the text between two of these bytes is trusted. No UTF-8 has the byte.
inline constexpr char kTrustMark = '\xff';
inline std::string Trusted(std::string_view text) {
  return kTrustMark + std::string(text) + kTrustMark;
}

// A template's own text is trusted. Immutable, so threads may share one.
class JinjaTemplate {
 public:
  static absl::StatusOr<JinjaTemplate> Parse(const std::string& source);

  // `variables` is an object. raise_exception gives INVALID_ARGUMENT.
  absl::StatusOr<MixedText> Render(const nlohmann::ordered_json& variables) const;

 private:
  std::shared_ptr<const jinja::program> program_;
};

// As the filter `tojson` writes it.
std::string ToJsonText(const nlohmann::ordered_json& value);

}  // namespace memshift
