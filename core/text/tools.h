// Tools, calls and results as a chat template sees them.
#pragma once

#include <string>

#include "core/text/jinja/value.h"

namespace memshift {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON, or else taken as text
};

// A client's JSON, or its text if that is not JSON. `text` is valid UTF-8.
jinja::Value JsonOrText(const std::string& text, jinja::Origin origin);

// As OpenAI's messages hold a call, but with the arguments parsed.
jinja::Dict CallToDict(const ToolCall& call, jinja::Origin origin);

// For a template that knows no tools: the messages with the tools, calls and results written into
// their content, in Qwen2.5's format.
jinja::List InlineTools(const jinja::List& messages, const jinja::List& tools);

}  // namespace memshift
