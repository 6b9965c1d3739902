#include "core/session/slot_map.h"

#include <algorithm>

#include "core/model/pool_rows.h"

namespace memshift {

SlotMap::SlotMap(const SessionContext& context, const SessionName& name, Session& session,
                 Rows rows, int held, SessionReport& report)
    : context_(context),
      name_(name),
      session_(session),
      report_(report),
      rows_(std::move(rows)),
      free_(rows_.slots().rbegin(), rows_.slots().rend() - held) {}

SlotMap::~SlotMap() {
  std::vector<int32_t> slots;
  for (const TokenPlace& place : places_) {
    if (place.live()) slots.push_back(place.slot);
  }
  session_.rows = rows_.Share(slots);
}

std::vector<TokenPlace> SlotMap::PlacesOf(std::span<const int32_t> tokens) const {
  std::vector<TokenPlace> places(tokens.size());
  for (size_t i = 0; i < tokens.size(); ++i) places[i] = places_[tokens[i]];
  return places;
}

absl::Status SlotMap::Assign(std::span<const int32_t> tokens) {
  if (tokens.size() > free_.size()) {
    return ResourceExhausted("the KV pool of {} rows is too small for this turn: raise --kv-pool",
                             context_.memory.pool().rows().capacity());
  }
  for (const int32_t token : tokens) {
    taken_.insert(places_[token].slot = free_.back());
    free_.pop_back();
  }
  return absl::OkStatus();
}

void SlotMap::Unassign(std::span<const int32_t> tokens) {
  for (auto token = tokens.rbegin(); token != tokens.rend(); ++token) {
    const int32_t slot = std::exchange(places_[*token].slot, TokenPlace::kDead);
    if (taken_.erase(slot) > 0) free_.push_back(slot);
    session_.exact_tokens = std::min(session_.exact_tokens, *token);
  }
}

absl::StatusOr<std::shared_ptr<const Chunk>> SlotMap::Save(std::span<const TokenPlace> places) {
  PlacedRows rows;
  for (const TokenPlace& place : places) rows.Add(place.slot, place.position);
  report_.kv_reads += places.size();
  std::shared_ptr<const Chunk> chunk;
  RETURN_IF_ERROR(context_.OnDevice(name_.tenant, [&] {
    ASSIGN_OR_RETURN(chunk, SaveRows(context_.model(), context_.memory.pool(), rows));
    return absl::OkStatus();
  }));
  return chunk;
}

absl::Status SlotMap::Move(std::span<const int32_t> tokens, std::span<const double> positions) {
  if (tokens.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto chunk, Save(PlacesOf(tokens)));
  Unassign(tokens);
  RETURN_IF_ERROR(Assign(tokens));
  PlacedRows rows;
  for (size_t i = 0; i < tokens.size(); ++i) {
    rows.Add(places_[tokens[i]].slot, places_[tokens[i]].position = positions[i]);
  }
  report_.moved_tokens += tokens.size();
  report_.kv_reads += tokens.size();
  return context_.OnDevice(name_.tenant, [&] {
    return LoadRows(context_.model(), context_.memory.pool(), *chunk, rows);
  });
}

Rows SlotMap::FirstRows(int tokens) const {
  std::vector<int32_t> slots(tokens);
  for (int token = 0; token < tokens; ++token) slots[token] = places_[token].slot;
  return rows_.Share(slots);
}

void SlotMap::Adopt(Rows rows) {
  for (int token = 0; token < rows.size(); ++token) places_[token].slot = rows.slots()[token];
  rows_.Append(std::move(rows));
}

}  // namespace memshift
