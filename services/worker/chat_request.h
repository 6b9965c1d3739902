// The one request that every protocol is read into, and that every engine answers.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/model/sampler.h"
#include "core/text/chat/answer_grammar.h"
#include "core/text/template/chat_template.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

inline constexpr int kMostTopLogprobs = 20;
inline constexpr int kMostChoices = 128;  // of all of a request's prompts

struct ChatRequest {
  v1::Chat& chat() { return *prefill.mutable_prompt()->mutable_chat(); }
  // A plain completion has no template, no thought and no call.
  bool is_plain() const { return !plain_prompts.empty(); }
  bool continues_text() const { return is_plain() || prefill.prompt().chat().continues(); }

  int answers() const { return choices * std::max<int>(1, plain_prompts.size()); }
  // Makes this the request of an answer. Call with each of them in turn.
  void Select(int answer);

  // `prompt` is its tokens.
  AnswerStart StartAfter(const ChatTemplate& chat_template, std::span<const TokenId> prompt) const;

  std::string tenant;  // from the credentials, not the body
  v1::PrefillRequest prefill;
  std::vector<std::vector<TokenId>> plain_prompts;
  int choices = 1;  // for each prompt
  SamplingOptions sampling;
  std::optional<int> max_tokens;
  std::vector<std::string> stop;    // none is empty
  std::optional<int> top_logprobs;  // set if logprobs are asked for
  bool stream = false;

  std::vector<Tool> callable;
  bool one_call = false;  // The answer ends with its first.
  AnswerRules rules;
};

}  // namespace memshift
