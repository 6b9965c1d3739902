#include "core/reuse/prompt_prefixes.h"

#include <algorithm>

#include "base/sha256.h"

namespace memshift {

PromptPrefixes::PromptPrefixes(KvMemory& memory, const Prompt& prompt,
                               const PrefillOptions& options)
    : memory_(memory), prompt_(prompt), options_(options) {}

PromptPrefixes::Match PromptPrefixes::FindExact() const {
  if (options_.mode == Mode::kFull) return {};
  Rows rows = memory_.exact().Match(options_.tenant, symbols_);
  if (options_.mode == Mode::kRepair) rows.Truncate(BeforeCutMemory(rows.size()));
  rows.Truncate(symbols_.size() - 1);
  const int size = rows.size();
  return {std::move(rows), size, std::vector<bool>(size)};
}

PromptPrefixes::Match PromptPrefixes::Find() const {
  Match exact = FindExact();
  if (options_.mode != Mode::kRepair) return exact;
  for (std::vector<std::string> keys = RepairKeys(); !keys.empty(); keys.pop_back()) {
    const auto earlier = memory_.repaired().Find(keys.back(), "");
    if (earlier == nullptr) continue;
    const int common =
        std::ranges::mismatch(earlier->tokens, prompt_.tokens).in1 - earlier->tokens.begin();
    const int size = std::min<int>(BeforeCutMemory(common), symbols_.size() - 1);
    if (size <= exact.rows.size()) break;
    return {earlier->rows.Share(0, size),
            std::min(earlier->exact_tokens, size),
            {earlier->stale.begin(), earlier->stale.begin() + size}};
  }
  return exact;
}

std::vector<std::string> PromptPrefixes::RepairKeys() const {
  std::vector<int> ends(prompt_.texts.size());
  std::ranges::transform(prompt_.texts, ends.begin(), &TokenSpan::end);
  if (ends.empty()) ends.push_back(symbols_.size());

  std::vector<std::string> keys;
  std::string key =
      FieldHasher().Add(options_.tenant).Add(options_.user).Add(options_.Repairer()).Finish();
  auto note = prompt_.memories.begin();
  int first = 0;
  for (const int end : ends) {
    FieldHasher hasher;
    hasher.Add(key).AddArray(std::span(prompt_.tokens).subspan(first, end - first));
    for (; note != prompt_.memories.end() && note->first < end; ++note) {
      hasher.Add(note->key).Add(std::to_string(note->first));
    }
    key = hasher.Finish();
    first = end;
    if (note != prompt_.memories.begin()) keys.push_back(key);
  }
  return keys;
}

int PromptPrefixes::BeforeCutMemory(int tokens) const {
  const auto note = std::ranges::upper_bound(prompt_.memories, tokens, {}, &PromptMemory::end);
  return note == prompt_.memories.end() ? tokens : std::min(tokens, note->first);
}

std::vector<PrefixCache::Dependency> PromptPrefixes::Dependencies() const {
  std::vector<PrefixCache::Dependency> dependencies{{0, KvMemory::TagOfPrefixes(options_.tenant)}};
  for (const PromptMemory& note : prompt_.memories) {
    if (!note.tag.empty()) dependencies.push_back({note.first, note.tag});
  }
  return dependencies;
}

void PromptPrefixes::KeepExact(const Rows& rows, int tokens) const {
  if (options_.mode == Mode::kFull) return;
  memory_.exact().Insert(options_.tenant, std::span(symbols_).first(tokens), rows, Dependencies());
  DropWithdrawn();
}

void PromptPrefixes::KeepRepaired(Match whole, int inherited) const {
  std::vector<std::string> keys = RepairKeys();
  if (keys.empty()) return;
  LruCache<RepairedPrompt>& cache = memory_.repaired();
  const size_t bytes = (symbols_.size() - inherited) * memory_.pool().shape().token_bytes();
  const auto kept = std::make_shared<const RepairedPrompt>(RepairedPrompt{
      prompt_.tokens, std::move(whole.rows), bytes, whole.exact_tokens, std::move(whole.stale)});
  for (const auto& dependency : Dependencies()) cache.Insert(keys.back(), kept, dependency.tag);
  // Earlier turns are charged for the rows that later ones share, so they must be the last to go.
  for (; !keys.empty(); keys.pop_back()) cache.Find(keys.back(), "");
  DropWithdrawn();
}

void PromptPrefixes::DropWithdrawn() const {
  for (const auto& dependency : Dependencies()) {
    memory_.DropIfWithdrawn(dependency.tag, options_.notes_read_at);
  }
}

}  // namespace memshift
