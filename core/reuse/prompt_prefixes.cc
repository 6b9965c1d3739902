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

// A symbol is its token under a salt: the user's, or that of the prompt up to its stretch's end.
// A stretch is a message's text, or all that stands between two of those.
void PromptPrefixes::MakeSymbols() {
  static const std::string kSecret = NewSecret();  // so that nobody can search for a collision
  digest_ = FieldHasher().Add(kSecret).Add(options_.tenant).Finish();
  user_salt_ = SaltOf(FieldHasher().Add(digest_).Add(options_.user).Finish());
  std::vector<std::pair<int, std::string>> stretches;  // their ends and digests
  const auto end_stretch = [&](int end) {
    const int first = stretches.empty() ? 0 : stretches.back().first;
    if (end == first) return;
    digest_ = FieldHasher()
                  .Add(digest_)
                  .AddArray(std::span(prompt_.tokens).subspan(first, end - first))
                  .Finish();
    stretches.emplace_back(end, digest_);
  };
  for (size_t i = 0; i <= prompt_.texts.size(); ++i) {
    // The last message is the question. Sharing it would tell a user what others have asked.
    const bool is_last = i == prompt_.texts.size();
    const int end = is_last ? symbols_.size() : prompt_.texts[i].first;
    end_stretch(end);
    const bool is_declared = end <= prompt_.shared_tokens;
    if (end > 0 && (is_declared || (i < kMostSharedMessages && !is_last)) &&
        memory_.shared().Send(options_.tenant, digest_, user_salt_, is_declared))
      shared_tokens_ = end;
    if (!is_last) end_stretch(prompt_.texts[i].end());
  }
  int token = 0;
  for (const auto& [end, digest] : stretches) {
    const uint64_t salt = end <= shared_tokens_ ? SaltOf(digest) : OwnSalt(digest);
    for (; token < end; ++token) symbols_[token] ^= salt;
  }
}

uint64_t PromptPrefixes::OwnSalt(const std::string& digest) const {
  return options_.user.empty() ? SaltOf(digest) ^ user_salt_ : user_salt_;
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
    const auto earlier = memory_.repaired().Find(key);
    if (earlier == nullptr) continue;
    const int common =
        std::ranges::mismatch(earlier->tokens, prompt_.tokens).in1 - earlier->tokens.begin();
    const int size = std::min<int>(BeforeCutMemory(BeforeUnguarded(earlier->stale, common)),
                                   symbols_.size() - 1);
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
  for (size_t i = 0; i < ends.size(); ++i) {
    const int end = ends[i];
    if (!repair_keys_.empty()) {
      const TokenSpan& text = prompt_.texts[i];
      repair_keys_.push_back(
          AnswerKey(key, std::span(prompt_.tokens).subspan(text.first, text.tokens)));
    }
    FieldHasher hasher;
    hasher.Add(key).AddArray(std::span(prompt_.tokens).subspan(first, end - first));
    for (; note != prompt_.memories.end() && note->first < end; ++note) {
      if (!note->is_learned) hasher.Add(note->key).Add(std::to_string(note->first));
    }
    key = hasher.Finish();
    first = end;
    if (note != prompt_.memories.begin()) repair_keys_.push_back(key);
  }
}

// A user's answer serves as far as their next prompt repeats it, and anybody else's only whole.
std::string PromptPrefixes::AnswerKey(const std::string& key,
                                      std::span<const TokenId> answer) const {
  return FieldHasher()
      .Add("answer")
      .Add(key)
      .AddArray(answer.first(options_.user.empty() ? answer.size() : 0))
      .Finish();
}

// The guard sees only memories, and a stale row's text may have been forgotten since.
int PromptPrefixes::BeforeUnguarded(const std::vector<bool>& stale, int tokens) const {
  auto note = prompt_.memories.begin();
  for (int at = 0; at < tokens; ++at) {
    if (note != prompt_.memories.end() && note->end() <= at) ++note;
    if (stale[at] && (note == prompt_.memories.end() || at < note->first)) return at;
  }
  return tokens;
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
  InsertRepaired(
      {prompt_.tokens, std::move(whole.rows), whole.exact_tokens, std::move(whole.stale)},
      symbols_.size() - inherited);
}

void PromptPrefixes::KeepAnswer(AnswerKv answer) {
  if (options_.mode == Mode::kFull) return;
  const int size = symbols_.size();
  const auto kept = std::span(answer.tokens).first(answer.rows.size());
  dependencies_.push_back({size, answer.tag});
  if (answer.is_exact) {
    Rows rows = memory_.exact().Match(options_.tenant, symbols_);
    if (rows.size() < size) return;
    const uint64_t salt =
        OwnSalt(FieldHasher().Add(digest_).AddArray<TokenId>(answer.tokens).Finish());
    for (const TokenId token : kept) symbols_.push_back(token ^ salt);
    rows.Append(std::move(answer.rows));
    return KeepExact(rows, rows.size());
  }
  const auto base = repair_keys_.empty() ? nullptr : memory_.repaired().Find(repair_keys_.back());
  if (base == nullptr || base->tokens != prompt_.tokens) return;
  RepairedPrompt whole{base->tokens, base->rows.Share(0, size), base->exact_tokens, base->stale};
  whole.tokens.insert(whole.tokens.end(), kept.begin(), kept.end());
  whole.rows.Append(std::move(answer.rows));
  whole.stale.resize(whole.tokens.size());
  repair_keys_.push_back(AnswerKey(repair_keys_.back(), answer.tokens));
  memory_.repaired().Erase(repair_keys_.back());  // The latest answer is the one that goes on.
  InsertRepaired(std::move(whole), kept.size());
}

// Under the last key.
void PromptPrefixes::InsertRepaired(RepairedPrompt whole, int own_rows) const {
  whole.rows.SetIdle(true);
  Cache<const RepairedPrompt>& cache = memory_.repaired();
  cache.Insert(options_.tenant, repair_keys_.back(),
               std::make_shared<RepairedPrompt>(std::move(whole)), own_rows);
  for (const Dependency& dependency : dependencies_)
    cache.Find(repair_keys_.back(), dependency.tag);
  // Earlier turns are charged for the rows that later ones share, so they must be the last to go.
  for (const std::string& key : std::views::reverse(repair_keys_)) cache.Find(key);
  DropWithdrawn();
}

void PromptPrefixes::DropWithdrawn() const {
  for (const Dependency& dependency : dependencies_) {
    memory_.DropIfWithdrawn(dependency.tag, options_.notes_read_at);
  }
}

}  // namespace memshift
