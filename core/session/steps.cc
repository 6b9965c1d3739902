#include "core/session/steps.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "core/session/positions.h"

namespace memshift {
namespace {

// In a step that ends before the latest message, this many last tokens stand in for it.
constexpr int kStandInTokens = 64;

template <typename Test>
std::vector<int32_t> TokensWhere(int end, const Test& test) {
  std::vector<int32_t> tokens;
  for (int32_t token = 0; token < end; ++token) {
    if (test(token)) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace

int RowsToFinish(const Session& session, std::span<const StaleToken> stale, int budget, int reserve,
                 int context) {
  const int done = session.places.size();
  const int left = session.transcript.size() - done;
  const int live = std::ranges::count_if(session.places, &TokenPlace::live);
  const int stale_dead = std::ranges::count_if(
      stale, [&](const StaleToken& old) { return old.token >= done && !old.place.live(); });
  const int fixed = std::ranges::count(session.transcript.Fixed(), true);
  const int recalled = std::min(done - live + stale_dead, std::max(budget, fixed));
  const bool may_close =
      session.transcript.size() > budget && NextPosition(session.places) + left + reserve > context;
  return left - stale_dead + recalled + (may_close ? live : 0);
}

Steps::Steps(const StepInputs& inputs, TurnResult& result)
    : StepInputs(inputs), result_(result), stale_of_(size_) {
  for (const StaleToken& old : stale) stale_of_[old.token] = &old.place;
}

absl::Status Steps::Run() {
  if (rule_.rank_ahead && size_ > budget)
    ranked_ahead_ = rule_.rank_ahead(transcript_, context.spell);
  while (places_.size() < size_) RETURN_IF_ERROR(Step(StepEnd()));
  return absl::OkStatus();
}

int Steps::StepEnd() const {
  const int done = places_.size();
  const int live = std::ranges::count_if(places_, &TokenPlace::live);
  int left = 0;
  for (int token = done; token < size_; ++token) left += NeedsRow(token) ? 1 : 0;
  const bool fits = (size_ <= limit_ || std::max(live, budget) + left + reserve <= limit_) &&
                    RowsToFinish(session, stale, budget, reserve, limit_) <= map.free_rows();
  if (fits || done >= transcript_.latest) return size_;
  // Half of the free rows are left for those that move.
  int room = std::max(1, std::min(limit_ - live, map.free_rows() / 2));
  int end = done;
  while (end < transcript_.latest && (room > 0 || !NeedsRow(end))) room -= NeedsRow(end++) ? 1 : 0;
  return end;
}

absl::Status Steps::Step(int end) {
  const int first = places_.size();
  const bool last = end == size_;
  latest_ = last ? transcript_.latest : std::max(first, end - kStandInTokens);
  ExtendPlaces(end, stale, places_);
  std::vector<int32_t> unfilled;
  absl::Cleanup undo = [&] {
    map.Unassign(unfilled);
    places_.resize(first);
  };

  std::vector<bool> wanted(fixed_.begin(), fixed_.begin() + end);
  const auto at_hand = [&](int token) {
    return token < first ? places_[token].live() : NeedsRow(token);
  };
  KeepBest(ranked_ahead_, [&](int token) { return last || at_hand(token); }, budget, wanted);
  std::vector<bool> rows(end);
  for (int token = 0; token < end; ++token) rows[token] = at_hand(token) || (last && wanted[token]);
  rows.back() = true;
  const auto recalled = TokensWhere(end, [&](int token) { return rows[token] && !at_hand(token); });

  // The oldest unwanted rows make way for the recalled ones, and for a long latest message.
  int surplus = std::max<int>(recalled.size(), std::ranges::count(rows, true) - limit_);
  for (int token = 0; token < first && surplus > 0; ++token) {
    if (!rows[token] || wanted[token]) continue;
    rows[token] = false;
    --surplus;
  }
  RETURN_IF_ERROR(DropAllBut(rows));
  SpreadRecalled(recalled, places_);
  const int highest = std::ranges::max(places_, {}, &TokenPlace::position).position;
  if (highest + 1 + (last ? reserve : 0) > limit_) RETURN_IF_ERROR(CloseGaps(rows));

  const auto lacks_row = [&](int token) { return rows[token] && !places_[token].live(); };
  const std::vector<int32_t> renewed =
      last ? GiveUpNeededRows(map.free_rows() - TokensWhere(end, lacks_row).size())
           : std::vector<int32_t>();
  const auto added = TokensWhere(end, lacks_row);
  RETURN_IF_ERROR(map.Assign(added));
  unfilled = added;
  ASSIGN_OR_RETURN(std::vector<int32_t> lost, map.Restore(recalled));
  lost.insert(lost.end(), renewed.begin(), renewed.end());
  std::ranges::sort(lost);
  RETURN_IF_ERROR(Compute(first, lost));
  std::move(undo).Cancel();
  return Prune(std::move(wanted));
}

// A worker or a cache may hold the old rows, so the passages that this turn newly needs get others.
// Those that find no room stay as they are, and are reported as stale.
std::vector<int32_t> Steps::GiveUpNeededRows(int room) {
  std::vector<int32_t> tokens = NewlyNeeded(options.reuse, session.StaleTokens());
  for (const int32_t token : tokens) places_[token].page = nullptr;
  std::erase_if(tokens, [&](int32_t token) { return !places_[token].live(); });
  tokens.resize(std::clamp<int>(room, 0, tokens.size()));
  map.Unassign(tokens);
  return tokens;
}

absl::Status Steps::CloseGaps(const std::vector<bool>& rows) {
  const std::vector<int32_t> positions = ClosedPositions(rows);
  const auto moving = TokensWhere(rows.size(), [&](int token) {
    return places_[token].live() && places_[token].position != positions[token];
  });
  std::vector<int32_t> targets(moving.size());
  for (size_t i = 0; i < moving.size(); ++i) targets[i] = positions[moving[i]];
  RETURN_IF_ERROR(map.Move(moving, targets));
  for (size_t token = 0; token < rows.size(); ++token) places_[token].position = positions[token];
  return absl::OkStatus();
}

absl::Status Steps::Compute(int first, std::span<const int32_t> lost) {
  live_ = session.LiveTokens();
  std::vector<TokenId> tokens;
  std::vector<int32_t> slots;
  std::vector<int32_t> positions;
  Fill fill{.interrupt = interrupt};
  for (const int32_t token : live_) {
    tokens.push_back(transcript_.prompt.tokens[token]);
    slots.push_back(places_[token].slot);
    positions.push_back(places_[token].position);
    fill.held.push_back((token < first || !NeedsRow(token)) &&
                        !std::ranges::binary_search(lost, token));
    fill.needed.push_back(needed_[token]);
    fill.stale.push_back(places_[token].stale);
  }
  fill.held.back() = false;
  fill.tokens = tokens;
  Sequence& sequence = fill.sequence = {.slots = slots, .true_positions = positions};
  if (options.budget > 0) sequence.watch = rule_.watch;
  if (sequence.watch.rows == Retention::kLatestMessage)
    sequence.watch.rows = places_.size() - latest_;
  ASSIGN_OR_RETURN(sequence.reused, FindChunks(first));
  RETURN_IF_ERROR(FillRows(context.scheduler, context.memory.pool(), options.reuse, fill,
                           result_.prefill.report));

  for (size_t entry = 0; entry < live_.size(); ++entry) {
    places_[live_[entry]].stale = fill.stale[entry];
  }
  if (!sequence.reused.empty()) session.repaired_by = options.reuse.Repairer();
  if (session.exact_tokens == first) {
    int exact =
        sequence.reused.empty() ? places_.size() : live_[sequence.reused.front().first_entry];
    if (!stale.empty()) exact = std::min(exact, stale.front().token);
    session.exact_tokens = std::max(first, exact);
  }
  const int watching = sequence.watch.kind == Watch::Kind::kAttention ? sequence.watch.rows : 0;
  for (size_t i = 0; i < sequence.computed.size(); ++i) {
    result_.report.kv_reads +=
        (sequence.computed[i].entry + 1) * (sequence.computed.size() - i <= watching ? 2 : 1);
  }
  watched_ = std::move(sequence.watched);
  logits_ = std::move(sequence.logits);
  return absl::OkStatus();
}

// The stale rows, a stretch at a time, and the memories that are new.
absl::StatusOr<std::vector<ReusedChunk>> Steps::FindChunks(int first) {
  const auto entry_of = [&](int token) -> int {
    return std::ranges::lower_bound(live_, token) - live_.begin();
  };
  std::vector<int> wanted;
  Chunks found;
  for (size_t i = 0; i < memories.size(); ++i) {
    const PromptMemory& note = transcript_.prompt.memories[memories[i]];
    if (note.first < first || note.end() > places_.size()) continue;
    wanted.push_back(memories[i]);
    found.push_back(stored[i]);
  }
  std::vector<ReusedChunk> chunks =
      PlaceChunks(transcript_.prompt, wanted, found, result_.prefill.report);
  for (ReusedChunk& reuse : chunks)
    reuse.first_entry = reuse.first_position = entry_of(reuse.first_entry);

  std::vector<TokenPlace> stretch;
  for (int entry = entry_of(first); entry <= live_.size(); ++entry) {
    const TokenPlace* old = entry < live_.size() ? stale_of_[live_[entry]] : nullptr;
    if (old != nullptr && old->live()) {
      stretch.push_back(*old);
      places_[live_[entry]].page = nullptr;
    } else if (!stretch.empty()) {
      ASSIGN_OR_RETURN(auto chunk, map.Save(stretch));
      const int start = entry - stretch.size();
      chunks.push_back({.chunk = std::move(chunk),
                        .first_entry = start,
                        .first_position = start,
                        .is_history = true});
      result_.report.moved_tokens += std::exchange(stretch, {}).size();
    }
  }
  std::ranges::sort(chunks, {}, &ReusedChunk::first_entry);
  return chunks;
}

absl::Status Steps::Prune(std::vector<bool> kept) {
  const Observation seen{live_, watched_, context.model().config().heads.head_dim};
  if (options.budget > 0 && rule_.observe != nullptr) rule_.observe(seen, session);
  if (live_.size() > budget) {
    std::vector<int32_t> candidates;
    std::ranges::copy_if(live_, std::back_inserter(candidates),
                         [&](int32_t token) { return !kept[token]; });
    const int room = budget - (live_.size() - candidates.size());
    if (rule_.rank && room > 0) {
      ASSIGN_OR_RETURN(Ranking ranking, rule_.rank({context, session, seen, candidates, room,
                                                    latest_, options.reuse.tenant}));
      if (rule_.watch.kind == Watch::Kind::kMeanQuery) result_.report.kv_reads += candidates.size();
      KeepBest(std::move(ranking), [](int) { return true; }, budget, kept);
    }
    RETURN_IF_ERROR(DropAllBut(kept));
  }
  if (places_.size() == size_) session.logits = std::move(logits_);
  return absl::OkStatus();
}

absl::Status Steps::DropAllBut(const std::vector<bool>& kept) {
  return map.Drop(
      TokensWhere(kept.size(), [&](int token) { return places_[token].live() && !kept[token]; }),
      rule_.rank_ahead != nullptr);
}

}  // namespace memshift
