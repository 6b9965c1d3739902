#include "services/corrector/transfer/engine_salts.h"

#include "base/secret.h"
#include "base/sha256.h"
#include "services/corrector/prompt/note.h"
#include "services/corrector/prompt/tags.h"

namespace memshift {
namespace {

// What all turns of a conversation have in common. Its system prompt may change with its notes.
std::string OpeningOf(const v1::Prompt& prompt) {
  for (const v1::ChatMessage& message : prompt.chat().messages()) {
    if (message.role() == "user") return message.SerializeAsString();
  }
  return "";
}

}  // namespace

std::string EngineSalts::ForExact(const std::string& tenant, const v1::Prompt& prompt,
                                  const v1::SessionOptions& session) {
  if (prompt.user().empty()) return "";
  return FieldHasher()
      .Add(ForUser(tenant, prompt.user()))
      .Add(OpeningOf(prompt))
      .Add(session.id())
      .Add(std::to_string(session.kv_budget()))
      .Add(session.retention())
      .FinishHex();
}

std::string EngineSalts::ForUser(const std::string& tenant, const std::string& user) {
  return *secrets_.Insert(tenant, LearnedTag(tenant, OwnerNamed(user)),
                          std::make_shared<const std::string>(NewSecret()), 1);
}

// Guarded KV is as good as other guarded KV of the same tokens if the same passages are stale. A
// question that needs one more of them whole so gets another salt.
std::string EngineSalts::For(const std::string& exact, const Prompt& prompt,
                             const PrefillOptions& options, const PrefillResult& result) {
  if (exact.empty() || options.mode == Mode::kFull) return "";
  const PrefillReport& report = result.report;
  if (report.session_tokens + report.repaired_tokens + report.probe_tokens == 0) return exact;
  if (!options.choice) return "";
  FieldHasher hasher;
  hasher.Add(exact).Add(options.Repairer()).AddArray<TokenSpan>(result.stale);
  for (const PromptMemory& memory : prompt.memories) hasher.Add(memory.key);
  return hasher.FinishHex();
}

void EngineSalts::Withdraw(const v1::NoteEvent& event) {
  secrets_.EraseWhere(TagsWithdrawnBy(event));
}

}  // namespace memshift
