#include "core/reuse/prompt_prefixes.h"

#include <algorithm>
#include <cstring>
#include <ranges>

#include "base/secret.h"
#include "base/sha256.h"

namespace memshift {
namespace {

// Later messages are a conversation's own, and counting their senders would crowd out the others.
constexpr size_t kMostSharedMessages = 32;

uint64_t SaltOf(const std::string& hash) {
  uint64_t salt = 0;
  std::memcpy(&salt, hash.data(), sizeof salt);
  return salt;
}

}  // namespace

PromptPrefixes::PromptPrefixes(KvMemory& memory, const Prompt& prompt,
                               const PrefillOptions& options)
    : memory_(memory), prompt_(prompt), options_(options) {
  if (options.mode != Mode::kFull) MakeSymbols();
  if (options.mode == Mode::kRepair && !prompt.memories.empty()) MakeRepairKeys();
}

// A symbol is its token under a salt: the user's, or that of the prompt up to its message's end.
void PromptPrefixes::MakeSymbols() {
  static const std::string kSecret = NewSecret();  // so that nobody can search for a collision
  std::string prefix = FieldHasher().Add(kSecret).Add(options_.tenant).Finish();
  const uint64_t user = SaltOf(FieldHasher().Add(prefix).Add(options_.user).Finish());
  std::vector<int> ends;
  for (const TokenSpan& text : prompt_.texts) {
    if (text.first > 0) ends.push_back(text.first);
  }
  ends.push_back(symbols_.size());

  std::vector<uint64_t> salts;
  for (size_t i = 0, first = 0; i < ends.size(); first = ends[i++]) {
    prefix = FieldHasher()
                 .Add(prefix)
                 .AddArray(std::span(prompt_.tokens).subspan(first, ends[i] - first))
                 .Finish();
    salts.push_back(SaltOf(prefix));
    const bool is_declared = ends[i] <= prompt_.shared_tokens;
    // The last message is the question. Sharing it would tell a user what others have asked.
    const bool may_be_shared = is_declared || (i < kMostSharedMessages && i + 1 < ends.size());
    if (may_be_shared && memory_.shared().Send(options_.tenant, prefix, user, is_declared))
      shared_tokens_ = ends[i];
  }
  for (size_t i = 0, token = 0; i < ends.size(); ++i) {
    const uint64_t own = options_.user.empty() ? salts[i] ^ user : user;
    for (; token < ends[i]; ++token) symbols_[token] ^= token < shared_tokens_ ? salts[i] : own;
  }
}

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
  for (const std::string& key : std::views::reverse(repair_keys_)) {
    const auto earlier = memory_.repaired().Find(key, "");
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

void PromptPrefixes::MakeRepairKeys() {
  std::vector<int> ends(prompt_.texts.size());
  std::ranges::transform(prompt_.texts, ends.begin(), &TokenSpan::end);
  if (ends.empty()) ends.push_back(symbols_.size());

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
    if (note != prompt_.memories.begin()) repair_keys_.push_back(key);
  }
}

int PromptPrefixes::BeforeCutMemory(int tokens) const {
  const auto note = std::ranges::upper_bound(prompt_.memories, tokens, {}, &PromptMemory::end);
  return note == prompt_.memories.end() ? tokens : std::min(tokens, note->first);
}

void PromptPrefixes::KeepExact(const Rows& rows, int tokens) const {
  if (options_.mode == Mode::kFull) return;
  // Shared text is its first sender's, or it would gather a tag from every user, and go with any.
  std::vector<Dependency> own = dependencies_;
  if (memory_.exact().Match(options_.tenant, symbols().first(shared_tokens_)).size() ==
      shared_tokens_) {
    std::erase_if(own, [&](const Dependency& dependency) {
      return dependency.position < shared_tokens_ &&
             std::ranges::count(prompt_.memories, dependency.tag, &PromptMemory::tag) == 0;
    });
  }
  memory_.exact().Insert(options_.tenant, symbols().first(tokens), rows, own);
  DropWithdrawn();
}

void PromptPrefixes::KeepRepaired(Match whole, int inherited) const {
  if (repair_keys_.empty()) return;
  whole.rows.SetIdle(true);
  LruCache<RepairedPrompt>& cache = memory_.repaired();
  const size_t bytes = (symbols_.size() - inherited) * memory_.pool().shape().token_bytes();
  const auto kept = std::make_shared<const RepairedPrompt>(RepairedPrompt{
      prompt_.tokens, std::move(whole.rows), bytes, whole.exact_tokens, std::move(whole.stale)});
  cache.Insert(options_.tenant, repair_keys_.back(), kept, "");
  for (const Dependency& dependency : dependencies_)
    cache.Find(repair_keys_.back(), dependency.tag);
  // Earlier turns are charged for the rows that later ones share, so they must be the last to go.
  for (const std::string& key : std::views::reverse(repair_keys_)) cache.Find(key, "");
  DropWithdrawn();
}

void PromptPrefixes::DropWithdrawn() const {
  for (const Dependency& dependency : dependencies_) {
    memory_.DropIfWithdrawn(dependency.tag, options_.notes_read_at);
  }
}

}  // namespace memshift
