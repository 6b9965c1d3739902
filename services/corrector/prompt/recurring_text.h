#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "base/cache.h"
#include "base/ticker.h"
#include "memshift/v1/corrector.pb.h"
#include "services/corrector/prompt/built_prompt.h"

namespace memshift {

// Notices the units of text that recur in an owner's prompts. It keeps only their hashes, and their
// KV stays in memory. All requests of a tenant that name no user are one owner. Threads may share
// one.
class RecurringText {
 public:
  // Each list is in order. An unknown unit may hold known pieces.
  struct Units {
    std::vector<TokenSpan> known;
    std::vector<TokenSpan> unknown;
    // Known ones of older messages behind notes, each given once. They will be wanted if those
    // change.
    std::vector<TokenSpan> history;
  };

  // One owner may take a quarter of the budget. All that was learned of an owner goes `life` after
  // their first prompt, with its KV in `memory`.
  RecurringText(const Tokenizer& tokenizer, const ChatTemplate& chat_template, KvMemory& memory,
                size_t budget_bytes, absl::Duration life);

  // The units outside the prompt's memories, the chat's tools and the template's own wording. With
  // `learns`, all are known from then on.
  Units Find(const std::string& tenant, const std::string& user, const v1::Chat& chat,
             const BuiltPrompt& built, bool learns);

  static Note NoteOf(const std::string& tenant, const std::string& user, const BuiltPrompt& built,
                     TokenSpan unit);
  // Makes memories of these units.
  static void Mark(const std::string& tenant, const std::string& user,
                   std::span<const TokenSpan> units, BuiltPrompt& built);

  void Erase(const v1::NoteEvent& erasure);
  void Clear() { owners_.Clear(); }

  int64_t bytes() const { return owners_.size(); }

 private:
  class Sightings;

  uint64_t HashOf(std::string_view unit) const;
  absl::StatusOr<absl::flat_hash_set<uint64_t>> HashTemplateText(const v1::Chat& chat) const;

  const Tokenizer& tokenizer_;
  const ChatTemplate& chat_template_;
  KvMemory& memory_;
  const size_t room_;
  const uint64_t seed_;
  Cache<Sightings> owners_;
  Ticker expiry_;
};

}  // namespace memshift
