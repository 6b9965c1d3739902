#include "core/text/tokenizer/normalizer.h"

#include "core/text/tokenizer/config.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {

std::string ReplaceAll(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  out.append(text);
  return out;
}

absl::StatusOr<Normalizer> Normalizer::Parse(const nlohmann::json& stage) {
  Normalizer normalizer;
  for (const nlohmann::json* step : StepsOf(stage, "normalizers")) {
    const std::string type = step->at("type");
    if (type == "NFC") {
      normalizer.steps_.push_back({Step::kNfc});
    } else if (type == "Prepend") {
      normalizer.steps_.push_back({Step::kPrepend, step->at("prepend")});
    } else if (type == "Replace") {
      const std::string pattern = step->at("pattern").value("String", "");
      if (pattern.empty()) return Unimplemented("normalizer Replace needs a String pattern");
      normalizer.steps_.push_back({Step::kReplace, step->at("content"), pattern});
    } else {
      return Unimplemented("normalizer {} is not supported", type);
    }
  }
  return normalizer;
}

std::string Normalizer::Apply(std::string_view text, bool continues) const {
  std::string out(text);
  for (const Step& step : steps_) {
    switch (step.kind) {
      case Step::kNfc:
        out = ToNfc(out);
        break;
      case Step::kPrepend:
        if (!continues && !out.empty()) out.insert(0, step.content);
        break;
      case Step::kReplace:
        out = ReplaceAll(out, step.pattern, step.content);
        break;
    }
  }
  return out;
}

}  // namespace memshift
