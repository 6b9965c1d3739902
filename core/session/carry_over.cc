#include "core/session/carry_over.h"

#include <algorithm>

#include "core/session/align.h"

namespace memshift {

std::vector<StaleToken> CarryOver(const Transcript& next, const CarryRules& rules,
                                  Session& session) {
  const Prompt& before = session.transcript.prompt;
  std::vector<TokenPlace>& places = session.places;
  if (!session.repaired_by.empty() && session.repaired_by != rules.repairer) {
    places.resize(session.exact_tokens);
  }
  if (!rules.keeps_dropped && !rules.repairs) {
    places.resize(session.exact_tokens);
  } else if (!rules.keeps_dropped && !session.resumes) {
    places.erase(std::ranges::find_if_not(places, &TokenPlace::live), places.end());
  }
  const int common =
      std::ranges::mismatch(before.tokens, next.prompt.tokens).in1 - before.tokens.begin();
  int kept = std::min<int>({common, static_cast<int>(places.size()), rules.most_tokens});

  std::vector<StaleToken> stale;
  if (rules.repairs) {
    for (const PromptMemory& note : next.prompt.memories) {
      if (note.first < kept && kept < note.end()) kept = note.first;
    }
    const std::vector<int32_t> sources = AlignPastMemories(before, next.prompt);
    for (int32_t token = common; token < std::min(next.latest, rules.most_tokens); ++token) {
      if (sources[token] >= 0 && sources[token] < places.size()) {
        stale.push_back({token, places[sources[token]]});
      }
    }
  }

  places.resize(kept);
  session.exact_tokens = std::min(session.exact_tokens, kept);
  while (!session.intents.empty() &&
         session.intents.back().tokens > (stale.empty() ? kept : before.tokens.size())) {
    session.intents.pop_back();
  }
  if (stale.empty() && kept == session.exact_tokens) session.repaired_by.clear();
  if (stale.empty() && kept == 0) session.tags.clear();
  for (Dependency& dependency : next.prompt.Dependencies())
    session.tags.insert(std::move(dependency.tag));
  session.transcript = next;
  return stale;
}

void AppendAnswer(Session& session) {
  AnswerKv answer = std::exchange(session.answer, {});
  std::vector<TokenPlace>& places = session.places;
  if (session.exact_tokens == places.size()) session.exact_tokens += answer.rows.size();
  for (int i = 0; i < answer.rows.size(); ++i) {
    session.transcript.prompt.tokens.push_back(answer.tokens[i]);
    places.push_back({answer.rows.slots()[i], places.back().position + 1});
  }
  session.rows.Append(std::move(answer.rows));
}

}  // namespace memshift
