#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "core/text/jinja/syntax.h"

namespace memshift::jinja {

// A template in the subset of Jinja that docs/text.md lists, with the settings that transformers
// uses for chat. Immutable, so threads may share one.
class Template {
 public:
  // Unimplemented names a construct outside the subset.
  static absl::StatusOr<Template> Parse(std::string_view source);

  // Strings in `variables` must be valid UTF-8. raise_exception gives InvalidArgument.
  absl::StatusOr<Text> Render(Dict variables) const;

 private:
  Block body_;
};

}  // namespace memshift::jinja
