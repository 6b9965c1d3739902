#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/endpoint.h"

namespace memshift {

// Parts of a message's content.
nlohmann::json TextPart(const std::string& text);
nlohmann::json MemoryPart(const std::string& text);  // reusable, and cached by its content
nlohmann::json StoredMemoryPart(const std::string& id);

struct ChatResult {
  std::string text;
  std::vector<nlohmann::json> calls;  // each with its tool's "name", and its "arguments"
  std::string finish_reason;
  nlohmann::json usage;
  nlohmann::json report;            // the reply's "memshift" object
  absl::Duration first_token_time;  // as the client saw it
  absl::Duration total_time;
};

// Of a reply's report: the prompt's tokens that the guard computed after the prefill.
int TokensComputedAgain(const nlohmann::json& report);

// A worker's /v1/chat/completions, over one connection. One thread at a time.
class ChatClient {
 public:
  // `patience` bounds each wait for more of the reply.
  explicit ChatClient(const Endpoint& server, absl::Duration patience = absl::Minutes(10));

  // `request` is the body that docs/connect/chat.md describes, and is always streamed.
  absl::StatusOr<ChatResult> Chat(
      nlohmann::json request,
      const std::function<void(const std::string&)>& on_text = [](const std::string&) {});

 private:
  const std::string target_;
  const std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace memshift
