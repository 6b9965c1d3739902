#include "services/corrector/prompt/recurring_text.h"

#include <xxhash.h>

#include "absl/random/random.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "core/reuse/question.h"
#include "core/text/words/text_units.h"
#include "services/corrector/prompt/printed_run.h"
#include "services/corrector/prompt/tags.h"

namespace memshift {
namespace {

// In tokens. A shorter one would recur by chance, and save nothing.
constexpr int kShortestUnit = 4;
constexpr int kShortestPiece = 8;
constexpr int kLongestUnit = 2048;
constexpr size_t kShortestUnitBytes = 12;
// The answer follows on from so many last messages, and the guard reads its question in them.
constexpr int kRecentMessages = 4;
// With so many units, a system message is taken to have notes.
constexpr size_t kLeastNotes = 3;
constexpr size_t kBytesPerOwner = 512;
constexpr size_t kBytesPerSlot = sizeof(uint64_t) + 1;

// A user's question stands at one end of their message, and may be asked again. It is always
// computed, as are the orders that open a system message. Returns how many of these units that
// takes.
template <typename Iterator>
size_t CountComputed(const PrintedRun& run, const Iterator& first, const Iterator& last,
                     bool from_end) {
  size_t count = 0;
  int tokens = 0;
  for (auto unit = first; unit != last; ++unit, ++count) {
    tokens += run.TokensOf(unit->begin, unit->end).tokens;
    if (count == 0) continue;
    const bool is_apart = (from_end ? unit - 1 : unit)->after_gap;
    // A cue such as "Answer:" may follow the question, as a paragraph of its own.
    const bool after_cue =
        from_end && count == 1 && run.TokensOf(first->begin, first->end).tokens < kShortestUnit;
    if (unit->is_item || (!after_cue && (is_apart || tokens > kQuestionTokens))) break;
  }
  return count;
}

// The run's units that may become memories, as a range of their indices.
std::pair<size_t, size_t> ReusableUnits(const BuiltPrompt& built, const PrintedRun& run,
                                        const std::vector<TextUnit>& units, int last_question) {
  const Prompt& prompt = built.prompt;
  // What the template puts after the last message opens the answer.
  if (run.message < 0)
    return {0, !prompt.texts.empty() && run.first < prompt.texts.back().first ? units.size() : 0};
  const std::string& role = built.roles[run.message];
  const int later = built.roles.size() - 1 - run.message;
  const bool is_recent = later < kRecentMessages || run.message == last_question;
  if (role == "assistant" && is_recent) return {0, 0};
  const bool asks = role == "user" ? is_recent : role == "system" && later == 0;
  const bool ends_prompt = run.first + run.starts.size() == prompt.tokens.size();
  const bool gives_orders = role == "system" && run.first == prompt.texts[run.message].first;
  return {asks || gives_orders ? CountComputed(run, units.begin(), units.end(), false) : 0,
          units.size() -
              (asks || ends_prompt ? CountComputed(run, units.rbegin(), units.rend(), true) : 0)};
}

}  // namespace

// Hashes in two generations, of which the older goes when the newer is full.
class RecurringText::Sightings {
 public:
  Sightings(KvMemory& memory, std::string tag) : memory_(memory), tag_(std::move(tag)) {}
  ~Sightings() { memory_.Withdraw({tag_, std::bind_front(std::equal_to(), tag_)}); }

  bool Has(uint64_t hash) const {
    const MutexLock lock(mutex_);
    return newer_.contains(hash) || older_.contains(hash);
  }

  // Returns the bytes that it then takes. A set has up to 16 slots for 7 entries.
  size_t Add(std::span<const uint64_t> hashes, size_t room) {
    const MutexLock lock(mutex_);
    for (const uint64_t hash : hashes) {
      if (newer_.size() >= room / kBytesPerSlot / 2 * 7 / 16) older_ = std::exchange(newer_, {});
      newer_.insert(hash);
    }
    return kBytesPerOwner + (newer_.capacity() + older_.capacity()) * kBytesPerSlot;
  }

  const std::string& tag() const { return tag_; }
  absl::Time since() const { return since_; }

 private:
  const absl::Time since_ = absl::Now();
  KvMemory& memory_;
  const std::string tag_;
  mutable Mutex mutex_;
  absl::flat_hash_set<uint64_t> newer_ GUARDED_BY(mutex_);
  absl::flat_hash_set<uint64_t> older_ GUARDED_BY(mutex_);
};

RecurringText::RecurringText(const Tokenizer& tokenizer, const ChatTemplate& chat_template,
                             KvMemory& memory, size_t budget_bytes, absl::Duration life)
    : tokenizer_(tokenizer),
      chat_template_(chat_template),
      memory_(memory),
      room_(budget_bytes / 4),
      seed_(absl::BitGen()()),
      owners_(budget_bytes),
      expiry_(std::min(life / 10, absl::Minutes(1)), [this, life] {
        const absl::Time oldest = absl::Now() - life;
        owners_.EraseIf([&](const Sightings& seen) { return seen.since() < oldest; });
      }) {}

uint64_t RecurringText::HashOf(std::string_view unit) const {
  const std::string_view core = CoreOf(unit);
  return XXH3_64bits_withSeed(core.data(), core.size(), seed_);
}

// The template's own wording and the tools' definitions, of which a repaired copy spoils calls.
// Templates put them in any message, so they are found by rendering them with no other text.
absl::StatusOr<absl::flat_hash_set<uint64_t>> RecurringText::HashTemplateText(
    const v1::Chat& chat) const {
  absl::flat_hash_set<uint64_t> hashes;
  std::vector<ChatMessage> messages{{"user", {{"?"}}}};
  if (chat.messages(0).role() == "system") messages.insert(messages.begin(), {"system", {{"."}}});
  const std::vector tools(chat.tools().begin(), chat.tools().end());
  ASSIGN_OR_RETURN(const auto segments, chat_template_.Render(messages, {tools}));
  for (const PrintedRun& run : PrintedRuns(Prompt::OfChat(segments, tokenizer_), tokenizer_)) {
    for (const TextUnit& unit : CutIntoUnits(run.text)) {
      hashes.insert(HashOf(unit.in(run.text)));
      for (const TextUnit& piece : CutIntoPieces(run.text, unit))
        hashes.insert(HashOf(piece.in(run.text)));
    }
  }
  return hashes;
}

RecurringText::Units RecurringText::Find(const std::string& tenant, const std::string& user,
                                         const v1::Chat& chat, const BuiltPrompt& built,
                                         bool learns) {
  if (room_ < kBytesPerOwner) return {};
  const std::string key = ScopedName(tenant, OwnerNamed(user), "");
  auto seen = owners_.Find(key);
  if (seen == nullptr) {
    if (!learns) return {};
    seen = owners_.Insert(
        tenant, key, std::make_shared<Sightings>(memory_, LearnedTag(tenant, OwnerNamed(user))),
        kBytesPerOwner);
  }
  const auto template_text = HashTemplateText(chat);
  if (!template_text.ok()) return {};
  const int longest = std::min(kLongestUnit, built.encoder->capacity());
  const int last_question =
      built.roles.rend() - std::find(built.roles.rbegin(), built.roles.rend(), "user") - 1;
  Units found;
  std::vector<uint64_t> hashes;
  int taken = 0;  // the end of the last unit
  size_t system_units = 0;
  for (const PrintedRun& run : PrintedRuns(built.prompt, tokenizer_)) {
    const bool in_system = run.message >= 0 && built.roles[run.message] == "system";
    const auto& memories = built.prompt.memories;
    const bool is_history =
        run.message >= 0 && !in_system && run.message + kRecentMessages < std::ssize(built.roles) &&
        (system_units >= kLeastNotes || (!memories.empty() && memories[0].first < run.first));
    const auto sight = [&](const TextUnit& unit, int shortest, bool reusable) {
      TokenSpan span = run.TokensOf(unit.begin, unit.end);
      const std::string_view core = CoreOf(unit.in(run.text));
      if (span.tokens < shortest || span.tokens > longest || core.size() < kShortestUnitBytes)
        return;
      const uint64_t hash = HashOf(unit.in(run.text));
      if (template_text->contains(hash)) return;
      hashes.push_back(hash);
      if (!reusable || span.first + 1 < taken || !seen->Has(hash)) return;
      if (span.first < taken) span = {taken, span.tokens - 1};  // A token joins the two.
      taken = found.known.emplace_back(span).end();
      if (const uint64_t given = ~hash; is_history) {
        if (!seen->Has(given)) found.history.push_back(span);
        hashes.push_back(given);
      }
    };
    const std::vector<TextUnit> units = CutIntoUnits(run.text);
    const auto [first, end] = ReusableUnits(built, run, units, last_question);
    if (in_system && first < end) system_units += end - first;
    for (size_t i = 0; i < units.size(); ++i) {
      if (template_text->contains(HashOf(units[i].in(run.text)))) continue;
      const bool reusable = first <= i && i < end;
      const size_t before = found.known.size();
      sight(units[i], kShortestUnit, reusable);
      const TokenSpan span = run.TokensOf(units[i].begin, units[i].end);
      if (reusable && found.known.size() == before && span.tokens >= kShortestUnit)
        found.unknown.push_back(span);
      // Requests without a user are many people's, and a guess that is right in part must not show.
      if (user.empty()) continue;
      for (const TextUnit& piece : CutIntoPieces(run.text, units[i]))
        sight(piece, kShortestPiece, reusable);
    }
  }
  if (learns) owners_.Resize(key, seen->Add(hashes, room_));
  return found;
}

Note RecurringText::NoteOf(const std::string& tenant, const std::string& user,
                           const BuiltPrompt& built, TokenSpan unit) {
  const v1::Owner owner = OwnerNamed(user);
  Note note{.tokens = built.TokensOf(unit), .tenant = tenant, .encoder = built.encoder};
  note.key = ScopedName(tenant, owner, "learned " + built.encoder->Digest(note.tokens));
  note.tag = LearnedTag(tenant, owner);
  return note;
}

void RecurringText::Mark(const std::string& tenant, const std::string& user,
                         std::span<const TokenSpan> units, BuiltPrompt& built) {
  for (const TokenSpan& span : units) {
    Note note = NoteOf(tenant, user, built, span);
    // The prompt's KV needs no tag for it, since its message is among the sources.
    PromptMemory memory{span.first, span.tokens, note.key};
    memory.is_learned = true;
    built.AddMemory(std::move(memory), std::move(note));
  }
}

void RecurringText::Erase(const v1::NoteEvent& erasure) {
  const TagTest withdrawn = TagsWithdrawnBy(erasure);
  owners_.EraseIf([&](const Sightings& seen) { return withdrawn(seen.tag()); });
}

}  // namespace memshift
