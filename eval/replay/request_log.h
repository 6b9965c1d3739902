#pragma once

#include <cstdio>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text/template/chat_template.h"

namespace memshift {

// What a replay needs of an OpenAI chat request. Its other fields are passed over.
struct LoggedRequest {
  std::string place;  // in the log
  std::string user;
  std::string task;  // tau-bench's task_id, or empty
  std::vector<ChatMessage> messages;
  std::vector<std::string> tools;
  std::optional<int> max_tokens;
};

// The text of a stored note. `space` is empty for a user's own.
using NoteLookup = std::function<absl::StatusOr<std::string>(
    const std::string& user, const std::string& space, const std::string& id)>;

// Reads JSON Lines, or one JSON list or object. A record is a request, or holds one as its "body"
// or "request", or is a tau-bench run. It stops after `limit` of them. An error names the place.
absl::StatusOr<std::vector<LoggedRequest>> ReadRequestLog(std::FILE* file, size_t limit,
                                                          const NoteLookup& find_note);

// The same from a file, with the stored notes of `server`, if that is not empty.
absl::StatusOr<std::vector<LoggedRequest>> ReadRequestFile(const std::string& path,
                                                           const std::string& server,
                                                           std::optional<int> limit);

// The calls in an answer, in any family's format: its JSON objects that have a name and arguments.
// Two that differ only in spacing or in the order of their fields are equal.
std::vector<std::string> FindToolCalls(std::string_view answer);

}  // namespace memshift
