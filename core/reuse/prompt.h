// A prompt as reuse sees it: tokens, and where its memories and messages stand.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/tags.h"
#include "core/text/template/chat_template.h"

namespace memshift {

struct TokenSpan {
  int first = 0;
  int tokens = 0;

  int end() const { return first + tokens; }
  friend bool operator==(const TokenSpan&, const TokenSpan&) = default;
};

// A stretch of a prompt that a chunk can stand in for.
struct PromptMemory {
  int first = 0;
  int tokens = 0;
  std::string key;              // of its chunk
  std::string tag;              // under which KV that attends to it is withdrawn, or empty
  std::optional<double> score;  // from the platform's retriever: higher is more relevant
  // The same text was plain in an earlier turn, and may be in a later one.
  bool is_learned = false;

  int end() const { return first + tokens; }
};

struct Prompt {
  // Joins the segments. Its memories have no key, tag or score yet.
  static Prompt Of(std::span<const Segment> segments);
  // The same of a rendered chat, whose texts leave out the template's own.
  static Prompt OfChat(std::span<const Segment> segments, const Tokenizer& tokenizer);

  // The sources and the memories' tags, by position.
  std::vector<Dependency> Dependencies() const;

  std::vector<TokenId> tokens;  // at least one, all within the model's vocabulary and context
  std::vector<PromptMemory> memories;  // in order
  std::vector<TokenSpan> texts;        // of each message, with its memories; in order
  std::vector<Dependency> sources;     // besides the memories' own tags
  int shared_tokens = 0;               // The sender says that so many first ones are no user's own.
};

}  // namespace memshift
