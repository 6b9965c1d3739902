#include "services/corrector/prompt/recurring_text.h"

#include <xxhash.h>

#include "absl/random/random.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "core/reuse/question.h"
#include "core/text/words/instructions.h"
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

// Empty for the template's own text.
std::string_view RoleOf(const BuiltPrompt& built, const PrintedRun& run) {
  return run.message < 0 ? std::string_view() : built.roles[run.message];
}

// Whether the run is what the assistant or a tool said before the last messages. That is history
// even where it keeps its place, while a user's old message may hold a standing order.
bool IsRecord(const BuiltPrompt& built, const PrintedRun& run) {
  const std::vector<TokenSpan>& texts = built.prompt.texts;
  const std::string_view role = RoleOf(built, run);
  return role != "system" && role != "user" && texts.size() > kRecentMessages &&
         run.first < texts[texts.size() - kRecentMessages].first;
}

// The run's units that may become memories, as a range of their indices.
std::pair<size_t, size_t> ReusableUnits(const BuiltPrompt& built, const PrintedRun& run,
                                        const std::vector<TextUnit>& units) {
  const Prompt& prompt = built.prompt;
  // What the template puts after the last message opens the answer.
  if (run.message < 0)
    return {0, !prompt.texts.empty() && run.first < prompt.texts.back().first ? units.size() : 0};
  const std::string& role = built.roles[run.message];
  const int later = built.roles.size() - 1 - run.message;
  const bool is_recent = later < kRecentMessages ||
                         (role == "user" && std::find(built.roles.end() - later, built.roles.end(),
                                                      "user") == built.roles.end());
  if (role == "assistant" && is_recent) return {0, 0};
  const bool asks = role == "user" ? is_recent : role == "system" && later == 0;
  const bool ends_prompt = run.first + run.starts.size() == prompt.tokens.size();
  const bool gives_orders = role == "system" && run.first == prompt.texts[run.message].first;
  return {asks || gives_orders ? CountComputed(run, units.begin(), units.end(), false) : 0,
          units.size() -
              (asks || ends_prompt ? CountComputed(run, units.rbegin(), units.rend(), true) : 0)};
}

}  // namespace

// One pass over a prompt, run by run.
class RecurringText::Finder {
 public:
  Finder(const RecurringText& parent, const BuiltPrompt& built, const Sightings& before,
         absl::flat_hash_set<uint64_t> template_text, bool takes_pieces)
      : parent_(parent),
        built_(built),
        before_(before),
        template_text_(std::move(template_text)),
        takes_pieces_(takes_pieces) {}

  void Read(const PrintedRun& run) {
    const std::vector<TextUnit> units = CutIntoUnits(run.text);
    const std::vector<UnitPlace> places = PlacesOf(units);
    const auto [first, end] = ReusableUnits(built_, run, units);
    const std::string_view role = RoleOf(built_, run);
    if (role == "system" && first < end) system_units_ += end - first;
    const bool is_record = IsRecord(built_, run);
    const auto& memories = built_.prompt.memories;
    const bool is_behind_notes =
        system_units_ >= kLeastNotes || (!memories.empty() && memories[0].first < run.first);
    std::vector<bool> instructs;  // Found when first needed, which a prompt of new text is spared.
    for (size_t i = 0; i < units.size(); ++i) {
      if (template_text_.contains(parent_.HashOf(units[i].in(run.text)))) continue;
      const bool is_eligible = first <= i && i < end;
      // Returns why the part is computed, or nothing.
      const auto read = [&](const TextUnit& part, const UnitPlace& place, int shortest) {
        const TokenSpan span = run.TokensOf(part.begin, part.end);
        const auto [sighting, is_new] = Sight(part.in(run.text), place, span.tokens, shortest);
        if (sighting == nullptr || !is_eligible || span.first + 1 < taken_) return "";
        if (is_new) return "first_sighting";
        if (!is_record && sighting->place_count == 1) return "keeps_its_place";
        if (role != "assistant") {
          if (instructs.empty()) instructs = FindInstructions(run.text, units);
          if (instructs[i]) return "instruction";
        }
        const bool is_reusable = is_record || sighting->moves();
        Take(span, *sighting, is_reusable, is_record ? is_behind_notes : !is_reusable);
        return is_reusable ? "" : "keeps_its_place";
      };
      if (const std::string_view why = read(units[i], places[i], kShortestUnit); !why.empty())
        found.computed.push_back({run.TokensOf(units[i].begin, units[i].end), std::string(why)});
      if (!takes_pieces_) continue;
      const std::vector<TextUnit> pieces = CutIntoPieces(run.text, units[i]);
      for (size_t j = 0; j < pieces.size(); ++j)
        read(pieces[j], places[i].OfPiece(j, pieces.size()), kShortestPiece);
    }
  }

  Units found;
  Sightings::ByHash sightings;  // of all that was read, as they are with this prompt

 private:
  // The text's sighting, if it may be learned, and whether no earlier prompt had it. Text that a
  // prompt has twice has not moved, so only its first place counts.
  std::pair<Sighting*, bool> Sight(std::string_view text, const UnitPlace& place, int tokens,
                                   int shortest) {
    if (tokens < shortest || tokens > std::min(kLongestUnit, built_.encoder->capacity()) ||
        CoreOf(text).size() < kShortestUnitBytes)
      return {};
    const uint64_t hash = parent_.HashOf(text);
    if (template_text_.contains(hash)) return {};
    const Sighting earlier = before_.Find(hash);
    const auto [entry, is_first] = sightings.try_emplace(hash, earlier);
    if (is_first) entry->second.Add(place);
    return {&entry->second, earlier.place_count == 0};
  }

  void Take(TokenSpan span, Sighting& sighting, bool is_reusable, bool is_encoded_ahead) {
    if (span.first < taken_) span = {taken_, span.tokens - 1};  // A token joins the two.
    taken_ = span.end();
    if (is_reusable) found.reusable.push_back(span);
    if (is_encoded_ahead && !std::exchange(sighting.was_queued, true))
      found.to_encode.push_back(span);
  }

  const RecurringText& parent_;
  const BuiltPrompt& built_;
  const Sightings& before_;
  const absl::flat_hash_set<uint64_t> template_text_;
  const bool takes_pieces_;
  int taken_ = 0;  // the end of the last unit or piece that is reused or encoded
  size_t system_units_ = 0;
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
  if (room_ < Sightings::kLeastBytes) return {};
  const std::string key = ScopedName(tenant, OwnerNamed(user), "");
  auto seen = owners_.Find(key);
  if (seen == nullptr) {
    if (!learns) return {};
    seen = owners_.Insert(
        tenant, key, std::make_shared<Sightings>(memory_, LearnedTag(tenant, OwnerNamed(user))),
        Sightings::kLeastBytes);
  }
  auto template_text = HashTemplateText(chat);
  if (!template_text.ok()) return {};
  // Requests without a user are many people's, and a guess that is right in part must not show.
  Finder finder(*this, built, *seen, *std::move(template_text), /*takes_pieces=*/!user.empty());
  for (const PrintedRun& run : PrintedRuns(built.prompt, tokenizer_)) finder.Read(run);
  if (learns) owners_.Resize(key, seen->Put(finder.sightings, room_));
  return std::move(finder.found);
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
