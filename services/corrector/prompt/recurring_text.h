#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "base/cache.h"
#include "base/ticker.h"
#include "memshift/v1/corrector.pb.h"
#include "services/corrector/prompt/built_prompt.h"
#include "services/corrector/prompt/sightings.h"

namespace memshift {

// Notices the notes and older messages that recur in an owner's prompts. A model may not follow
// repaired instructions, so text is a note only if it changes places and does not read like one. It
// keeps only hashes and places, and the KV stays in memory. All requests of a tenant that name no
// user are one owner. Threads may share one.
class RecurringText {
 public:
  // Each list is in order.
  struct Units {
    std::vector<TokenSpan> reusable;
    // Such a unit may hold reusable pieces.
    std::vector<MissedSpan> computed;
    // Those that a later prompt is likely to reuse, each given once.
    std::vector<TokenSpan> to_encode;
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
  class Finder;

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
