#include "cli/note_prompt.h"

#include "base/status.h"
#include "fmt/ranges.h"

namespace memshift {

using nlohmann::json;

absl::StatusOr<std::vector<std::string>> FindNotes(const MemoryClient& store,
                                                   const std::string& user,
                                                   const std::string& question, int limit) {
  ASSIGN_OR_RETURN(const auto found, store.Search(UserOwner(user), question, limit));
  std::vector<std::string> ids;
  for (const auto& hit : found.hits()) ids.push_back(hit.memory().id());
  return ids;
}

json SystemMessage() {
  return {{"role", "system"},
          {"content",
           "You are a helpful assistant. Use the notes from earlier conversations to answer."}};
}

json QuestionMessage(const std::vector<std::string>& note_ids, const std::string& question) {
  if (note_ids.empty()) return {{"role", "user"}, {"content", question}};
  json parts = json::array({TextPart("Notes:\n")});
  for (const std::string& id : note_ids) {
    parts.push_back(StoredMemoryPart(id));
    parts.push_back(TextPart("\n"));
  }
  parts.push_back(TextPart("\nQuestion: " + question));
  return {{"role", "user"}, {"content", std::move(parts)}};
}

std::string DescribeReuse(const json& report) {
  const auto count = [&](const char* name) { return report.value(name, 0); };
  std::vector<std::string> pieces;
  for (const auto& [tokens, word] :
       {std::pair{count("exact_tokens") + count("session_tokens"), "cached"},
        {count("repaired_tokens"), "repaired"},
        {count("probe_tokens") + count("fresh_tokens"), "computed"}}) {
    if (tokens > 0) pieces.push_back(fmt::format("{} {}", tokens, word));
  }
  const int again = TokensComputedAgain(report);
  if (again > 0) pieces.push_back(fmt::format("{} more by the guard", again));
  if (report.contains("fallback")) pieces.push_back(report["fallback"].value("detail", ""));
  return fmt::format("{}", fmt::join(pieces, ", "));
}

}  // namespace memshift
