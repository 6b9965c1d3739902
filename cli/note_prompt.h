// How `chat` and `demo` put notes in front of a question.
#pragma once

#include <string>
#include <vector>

#include "client/cpp/chat_client.h"
#include "client/cpp/memory_client.h"

namespace memshift {

// The ids of the user's notes that match the question best, best first.
absl::StatusOr<std::vector<std::string>> FindNotes(const MemoryClient& store,
                                                   const std::string& user,
                                                   const std::string& question, int limit);

nlohmann::json SystemMessage();
nlohmann::json QuestionMessage(const std::vector<std::string>& note_ids,
                               const std::string& question);

// Where a prompt's KV came from, in a few words.
std::string DescribeReuse(const nlohmann::json& report);

}  // namespace memshift
