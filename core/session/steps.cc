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
  const bool may_move =
      std::ranges::any_of(session.places, &TokenPlace::is_between_positions) ||
      std::ranges::any_of(stale, &TokenPlace::is_between_positions, &StaleToken::place) ||
      (session.transcript.size() > budget &&
       NextPosition(session.places) + left + reserve > context);
  return left - stale_dead + recalled + (may_move ? live : 0);
}

Steps::Steps(const StepInputs& inputs, TurnResult& result)
    : StepInputs(inputs), result_(result), stale_of_(size_) {
  for (const StaleToken& old : stale) stale_of_[old.token] = &old.place;
}

absl::Status Steps::Run() {
  while (places_.size() < size_) RETURN_IF_ERROR(Step(StepEnd()));
  return absl::OkStatus();
}

int Steps::StepEnd() const {
  const int done = places_.size();
  const int live = std::ranges::count_if(places_, &TokenPlace::live);
  int left = 0;
  for (int token = done; token < size_; ++token) left += NeedsRow(token) ? 1 : 0;
  // A second tier gets half of the free positions.
  const int shares = rule_.has_second_tier ? 2 : 1;
  const bool fits =
      (size_ <= limit_ || std::max(live, budget) + shares * left + reserve <= limit_) &&
      RowsToFinish(session, stale, budget, reserve, limit_) <= map.free_rows();
  if (fits || done >= transcript_.latest) return size_;
  // Half of the free rows are left for those that move.
  int room = std::max(1, std::min((limit_ - live) / shares, map.free_rows() / 2));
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
  if (size_ <= budget) wanted.assign(end, true);
  const auto at_hand = [&](int token) {
    return token < first ? places_[token].live() : NeedsRow(token);
  };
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

  const auto lacks_row = [&](int token) { return rows[token] && !places_[token].live(); };
  const int positions = limit_ - (last ? reserve : 0);
  const int lacking = TokensWhere(end, lacks_row).size();
  const int held = std::ranges::count(rows, true);
  const bool may_move = NextPosition(places_) > positions ||
                        std::ranges::any_of(places_, &TokenPlace::is_between_positions);
  const int room = std::min(map.free_rows() - (may_move ? held : lacking), limit_ - held);
  const std::vector<int32_t> renewed = last ? GiveUpNeededRows(room, rows) : std::vector<int32_t>();
  RETURN_IF_ERROR(MakePositions(rows, positions));
  const auto added = TokensWhere(end, lacks_row);
  RETURN_IF_ERROR(map.Assign(added));
  unfilled = added;
  ASSIGN_OR_RETURN(std::vector<int32_t> lost, Restore(recalled));
  lost.insert(lost.end(), renewed.begin(), renewed.end());
  std::ranges::sort(lost);
  RETURN_IF_ERROR(Compute(first, lost));
  std::move(undo).Cancel();
  return Prune(std::move(wanted));
}

// A worker or a cache may hold the old rows, so the passages that this turn newly needs get others.
// Those that find no room stay as they are, and are reported as stale.
std::vector<int32_t> Steps::GiveUpNeededRows(int room, std::vector<bool>& rows) {
  std::vector<int32_t> tokens = NewlyNeeded(options.reuse, session.StaleTokens());
  std::erase_if(tokens,
                [&](int32_t token) { return !places_[token].live() && !tier.Has(places_[token]); });
  tokens.resize(std::clamp<int>(room, 0, tokens.size()));
  for (const int32_t token : tokens) {
    places_[token].page = nullptr;
    rows[token] = true;
  }
  map.Unassign(tokens);
  return tokens;
}

// Sees to it that `rows` stand at whole positions, and within the first `free`. Where they must
// move, a second tier leaves a quarter of the positions that are spare to later turns.
absl::Status Steps::MakePositions(const std::vector<bool>& rows, int free) {
  const int size = rows.size();
  const auto misplaced = [&](int token) {
    return rows[token] && places_[token].is_between_positions();
  };
  if (NextPosition(places_) <= free && TokensWhere(size, misplaced).empty())
    return absl::OkStatus();
  const int spare = rule_.has_second_tier ? free - std::ranges::count(rows, true) - 1 : 0;
  const std::vector<double> positions =
      PackedPositions(rows, std::max(spare, 0) * 3 / 4, tier.FirstInReach(size));
  const auto moving = TokensWhere(size, [&](int token) {
    return places_[token].live() && places_[token].position != positions[token];
  });
  std::vector<double> targets(moving.size());
  for (size_t i = 0; i < moving.size(); ++i) targets[i] = positions[moving[i]];
  // All at once, so that they still rise if the move fails.
  const absl::Cleanup place = [&] {
    for (int token = 0; token < size; ++token) places_[token].position = positions[token];
  };
  absl::Status status = map.Move(moving, targets);
  if (!status.ok()) map.Unassign(moving);
  return status;
}

// Fills assigned rows from their pages. Returns the tokens that have none, to be computed.
absl::StatusOr<std::vector<int32_t>> Steps::Restore(std::span<const int32_t> tokens) {
  std::vector<int32_t> paged;
  std::vector<int32_t> lost;
  for (const int32_t token : tokens) (tier.Has(places_[token]) ? paged : lost).push_back(token);
  for (const int32_t token : lost) places_[token].page = nullptr;
  result_.report.recalled_tokens += tokens.size();
  result_.report.kv_reads += paged.size();
  RETURN_IF_ERROR(tier.Load(places_, paged));
  return lost;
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
  ASSIGN_OR_RETURN(const PagedRows paged, rule_.has_second_tier ? tier.Dead(places_) : PagedRows());
  sequence.paged = &paged;
  sequence.scans = MayScan(paged, fill.held);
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
  result_.report.kv_reads += std::llround(sequence.paged_reads);
  watched_ = std::move(sequence.watched);
  logits_ = std::move(sequence.logits);
  return absl::OkStatus();
}

// A window may reach from an earlier message into the pages.
bool Steps::MayScan(const PagedRows& paged, const std::vector<bool>& held) const {
  const int first = std::ranges::find(held, false) - held.begin();
  return !paged.rows.empty() && paged.rows.back().entries_before <= first &&
         transcript_.window == 0 &&
         held.size() - first <= context.model().backend().traits().scanning_rows;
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
      // Any other keeps its page, or new notes would have the whole history stored again.
      if (needed_[live_[entry]]) places_[live_[entry]].page = nullptr;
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
  const int size = places_.size();
  if ((rule_.has_second_tier ? size : live_.size()) > budget) {
    if (rule_.has_second_tier) RETURN_IF_ERROR(tier.Save(places_, /*all=*/false));
    std::vector<int32_t> candidates;
    std::ranges::copy_if(live_, std::back_inserter(candidates),
                         [&](int32_t token) { return !kept[token]; });
    const int room = budget - (live_.size() - candidates.size());
    if (room > 0) {
      ASSIGN_OR_RETURN(Ranking ranking, rule_.rank({context, session, tier, kept, seen, candidates,
                                                    room, latest_, options.reuse.tenant}));
      if (rule_.watch.kind == Watch::Kind::kMeanQuery) result_.report.kv_reads += candidates.size();
      KeepBest(std::move(ranking), Keepable(), budget, kept);
    }
    RETURN_IF_ERROR(DropAllBut(kept));
    if (size == size_) RETURN_IF_ERROR(Prefetch(kept));
  }
  if (size == size_) session.logits = std::move(logits_);
  return absl::OkStatus();
}

// Paged rows come back only for the answer, and as far as the turn has rows for them. One that
// stands between positions would move all the others, which is worth it only if nothing else can
// read it.
std::function<bool(int token)> Steps::Keepable() const {
  const int rows = map.free_rows() + map.own_rows();
  const int dead = places_.size() - live_.size();
  const bool may_fetch = places_.size() == size_ && rows >= std::min(budget, map.own_rows() + dead);
  const bool may_move = !options.reads_pages && rows >= budget;
  return [=, this](int token) {
    const TokenPlace& place = places_[token];
    return place.live() || (may_fetch && tier.Has(place) && token >= tier.FirstInReach(size_) &&
                            (may_move || !place.is_between_positions()));
  };
}

absl::Status Steps::Prefetch(const std::vector<bool>& kept) {
  const auto tokens =
      TokensWhere(kept.size(), [&](int token) { return kept[token] && !places_[token].live(); });
  if (tokens.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(MakePositions(kept, limit_ - reserve));
  RETURN_IF_ERROR(map.Assign(tokens));
  absl::Status status = Restore(tokens).status();
  if (!status.ok()) map.Unassign(tokens);
  return status;
}

absl::Status Steps::DropAllBut(const std::vector<bool>& kept) {
  const auto tokens =
      TokensWhere(kept.size(), [&](int token) { return places_[token].live() && !kept[token]; });
  const auto lacks_page = [&](int32_t token) { return places_[token].page == nullptr; };
  if (rule_.has_second_tier && std::ranges::any_of(tokens, lacks_page))
    RETURN_IF_ERROR(tier.Save(places_, /*all=*/true));
  map.Unassign(tokens);
  result_.report.dropped_tokens += tokens.size();
  tier.ForgetOldest(places_, fixed_);
  return absl::OkStatus();
}

}  // namespace memshift
