#pragma once

#include "base/status.h"
#include "services/worker/api/protocol.h"

namespace memshift {

inline absl::StatusOr<ChatRequest> ReadRequest(
    std::string_view text, const ServedModel& model = {},
    std::unique_ptr<Protocol> (*make)(const ServedModel&) = MakeChatCompletions) {
  ASSIGN_OR_RETURN(const OrderedJson body, ParseBody(text, 1 << 20));
  return make(model)->Read(body);
}

}  // namespace memshift
