// How an outside engine's answer is made to start as the built-in worker's does.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "core/model/model_text.h"
#include "services/worker/engine.h"

namespace memshift {

struct FirstToken {
  TokenId token = 0;
  DecodedStep step;
};

// A turn's first token comes from logits that saw the rows which the turn then dropped. An engine
// cannot work those out, so it is drawn here. Nothing if only the engine can honour the request.
std::optional<FirstToken> DrawFirstToken(const ModelText& model, const ChatRequest& request,
                                         std::span<const TokenId> prompt,
                                         std::span<const float> logits, int max_tokens);

// `first`, if any, and then `rest`, which may be null if `first` ends the answer.
std::unique_ptr<Decoding> JoinAnswer(const ModelText& model, const ChatRequest& request,
                                     std::optional<FirstToken> first,
                                     std::unique_ptr<Decoding> rest);

}  // namespace memshift
