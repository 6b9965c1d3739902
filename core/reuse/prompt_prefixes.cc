#include "core/reuse/prompt_prefixes.h"

#include <xxhash.h>

#include "base/sha256.h"

namespace memshift {

PromptPrefixes::PromptPrefixes(KvMemory& memory, const Prompt& prompt,
                               const PrefillOptions& options)
    : memory_(memory),
      prompt_(prompt),
      options_(options),
      tokens_(prompt.tokens.begin(), prompt.tokens.end()) {
  if (options.mode != Mode::kRepair) return;
  repair_scope_ = FieldHasher()
                      .Add(options.tenant)
                      .Add(options.user)
                      .Add(options.ChosenMethod().name)
                      .Add(fmt::format("{}", options.ChosenRatio()))
                      .Finish();
  repair_symbols_ = tokens_;
  for (const PromptMemory& note : prompt.memories) {
    // The top bit keeps a memory's symbols apart from token ids.
    std::fill_n(repair_symbols_.begin() + note.first, note.tokens,
                XXH3_64bits(note.key.data(), note.key.size()) | uint64_t{1} << 63);
  }
}

PromptPrefixes::Match PromptPrefixes::Find() const {
  Match match;
  if (options_.mode == Mode::kExact) {
    match.rows = memory_.exact().Match(options_.tenant, tokens_);
  } else if (options_.mode == Mode::kRepair) {
    match.rows = MatchWholeMemories(memory_.exact(), options_.tenant, tokens_);
  }
  match.rows.Truncate(tokens_.size() - 1);
  match.exact_tokens = match.rows.size();
  if (options_.mode != Mode::kRepair || prompt_.memories.empty()) return match;

  Rows repaired = MatchWholeMemories(memory_.repaired(), repair_scope_, repair_symbols_);
  repaired.Truncate(tokens_.size() - 1);
  if (repaired.size() <= match.rows.size()) return match;
  // Rows that both caches hold are exact, and so is all before the first memory.
  const int shared =
      std::ranges::mismatch(match.rows.slots(), repaired.slots()).in1 - match.rows.slots().begin();
  match.exact_tokens = std::max(shared, std::min(repaired.size(), prompt_.memories.front().first));
  match.rows = std::move(repaired);
  return match;
}

Rows PromptPrefixes::MatchWholeMemories(PrefixCache& cache, const std::string& scope,
                                        const std::vector<PrefixCache::Symbol>& symbols) const {
  Rows rows = cache.Match(scope, symbols);
  for (const PromptMemory& note : prompt_.memories) {
    if (rows.size() < note.end()) rows.Truncate(note.first);
  }
  return rows;
}

void PromptPrefixes::Keep(const Rows& rows, int exact_tokens) const {
  if (options_.mode == Mode::kFull) return;
  std::vector<PrefixCache::Dependency> dependencies{{0, KvMemory::TagOfPrefixes(options_.tenant)}};
  for (const PromptMemory& note : prompt_.memories) {
    if (!note.tag.empty()) dependencies.push_back({note.first, note.tag});
  }
  memory_.exact().Insert(options_.tenant, std::span(tokens_).first(exact_tokens), rows,
                         dependencies);
  if (exact_tokens < rows.size()) {
    memory_.repaired().Insert(repair_scope_, repair_symbols_, rows, dependencies);
  }
  for (const auto& dependency : dependencies) {
    memory_.DropIfWithdrawn(dependency.tag, options_.notes_read_at);
  }
}

}  // namespace memshift
