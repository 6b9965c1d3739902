#pragma once

#include <string_view>

#include "services/worker/api/chat_request.h"
#include "services/worker/api/json_fields.h"

namespace memshift {

// Reads the fields that shape an answer: the tools, the choice among them, and `response_format`.
// `body` is the text of `fields`, which has the order of each object's fields.
void ReadFormatFields(JsonFields& fields, std::string_view body, const ChatAbilities& abilities,
                      ChatRequest& request);

// The JSON schema of the call that a request forces.
nlohmann::ordered_json CallSchema(const ChatRequest& request, const std::string& arguments_key);

}  // namespace memshift
