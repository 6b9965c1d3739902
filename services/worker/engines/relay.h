#pragma once

#include "base/status.h"
#include "services/worker/engines/connector.h"
#include "services/worker/engines/engine_http.h"

namespace memshift {

// The fields of a streamed completion that all engines spell alike. Each is set, since the
// request has the model's defaults by now, and an engine may have others.
inline nlohmann::ordered_json CommonFields(const Completion& completion) {
  const ChatRequest& request = completion.request;
  nlohmann::ordered_json body{{"prompt", completion.tokens},
                              {"stream", true},
                              {"max_tokens", completion.max_tokens},
                              {"temperature", request.sampling.temperature},
                              {"top_p", std::max(request.sampling.top_p, 1e-9)},
                              {"top_k", request.sampling.top_k},
                              {"min_p", request.sampling.min_p},
                              {"seed", request.sampling.seed % INT32_MAX},
                              {"frequency_penalty", request.sampling.frequency_penalty},
                              {"presence_penalty", request.sampling.presence_penalty}};
  for (const auto& [token, bias] : request.sampling.logit_bias) {
    body["logit_bias"][std::to_string(token)] = bias;
  }
  return body;
}

// An answer that an engine streams.
class Relay final : public Decoding {
 public:
  using ReadStep = absl::StatusOr<DecodedStep> (*)(const nlohmann::json& event);

  // `held` goes once the engine has been hung up on.
  Relay(const EngineOptions& engine, const std::string& path, const nlohmann::ordered_json& body,
        const Completion& completion, ReadStep read, std::shared_ptr<void> held = nullptr)
      : held_(std::move(held)),
        call_(engine, path, body, completion.interrupt),
        read_(read),
        top_logprobs_(completion.request.top_logprobs.value_or(0)) {}

  // The event of the first token, which Next then reads too.
  absl::StatusOr<nlohmann::json> AwaitFirst() {
    ASSIGN_OR_RETURN(first_, call_.NextEvent());
    return first_;
  }

  absl::StatusOr<DecodedStep> Next() override {
    nlohmann::json event = std::exchange(first_, nullptr);
    if (event.is_null()) {
      ASSIGN_OR_RETURN(event, call_.NextEvent());
    }
    ASSIGN_OR_RETURN(DecodedStep step, CatchOddReply([&] { return read_(event); }));
    for (TokenLogprobs& token : step.logprobs) {
      std::ranges::stable_sort(token.top, std::greater(), &Logprob::value);
      token.top.resize(std::min(token.top.size(), top_logprobs_));
    }
    return step;
  }

 private:
  const std::shared_ptr<void> held_;
  EngineCall call_;
  const ReadStep read_;
  const size_t top_logprobs_;
  nlohmann::json first_;
};

}  // namespace memshift
