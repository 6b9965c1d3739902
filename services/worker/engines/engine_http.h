// Calls to an engine's HTTP API, which a caller reads at its own pace and may interrupt.
#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string>

#include "absl/status/statusor.h"
#include "base/interrupt.h"
#include "services/worker/options.h"

namespace memshift {

// The engine's refusal of a request is INVALID_ARGUMENT, and any other failure UNAVAILABLE.
// Destroying a call hangs up, which ends the engine's work on it.
class EngineCall {
 public:
  // A null `body` makes it a GET. `interrupt` must outlive the call.
  EngineCall(const EngineOptions& engine, const std::string& path,
             const nlohmann::ordered_json& body, const Interrupt& interrupt);
  ~EngineCall();

  // Call one of these two.
  absl::StatusOr<nlohmann::json> Reply();
  absl::StatusOr<nlohmann::json> NextEvent();

 private:
  struct Transfer;

  absl::Status Receive();
  absl::StatusOr<nlohmann::json> Parse(std::string_view text, long code) const;

  const std::string url_;
  const Interrupt& interrupt_;
  const std::unique_ptr<Transfer> transfer_;
};

// Runs `read`, which may index an engine's JSON freely.
template <typename Read>
auto CatchOddReply(const Read& read) -> decltype(read()) {
  try {
    return read();
  } catch (const nlohmann::json::exception& error) {
    return absl::UnavailableError(std::string("the engine's reply has an unknown shape: ") +
                                  error.what());
  }
}

}  // namespace memshift
