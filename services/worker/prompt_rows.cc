#include "services/worker/prompt_rows.h"

#include <algorithm>
#include <map>

#include "client/cpp/token_ranges.h"

namespace memshift {

absl::StatusOr<PromptRows> PromptRows::Admit(DecodePool& pool, const std::string& tenant,
                                             const v1::PrefillRequest& request,
                                             const v1::PrefillHeader& header, int answer_rows,
                                             const Interrupt& interrupt) {
  const int count = CountOf(header);
  const v1::SessionRows& session = header.session();
  std::map<int32_t, int32_t> slot_of;  // by token
  bool lost = false;
  const auto take_held = [&] {
    if (!session.is_delta()) return Rows();
    const auto held = pool.held().Find(SessionKeyOf(tenant, request));
    lost = held == nullptr || held->version != request.session().held_version();
    if (lost) return Rows();
    const auto dropped = FromRanges(session.dropped(), held->tokens.back() + 1);
    std::vector<int32_t> slots;
    for (size_t i = 0; i < held->tokens.size() && slots.size() < count; ++i) {
      if (std::ranges::binary_search(dropped, held->tokens[i])) continue;
      slot_of[held->tokens[i]] = slots.emplace_back(held->rows.slots()[i]);
    }
    return held->rows.Share(slots);
  };
  PromptRows rows;
  ASSIGN_OR_RETURN(rows.lease,
                   pool.Admit(tenant, count, count + answer_rows, interrupt, take_held));
  if (lost) return Aborted("the worker no longer holds the session's last turn");
  const auto fresh = rows.lease->slots().first(count).subspan(slot_of.size());
  rows.sent_slots.assign(fresh.begin(), fresh.end());
  if (!header.has_session()) return rows;

  const auto sent = FromRanges(session.sent(), header.plan().token_ids_size());
  for (size_t i = 0; i < std::min(sent.size(), fresh.size()); ++i) slot_of[sent[i]] = fresh[i];
  if (sent.size() != fresh.size() || slot_of.size() != count) {
    return DataLoss("the session's rows do not add up");
  }
  std::vector<int32_t> slots;
  for (const auto& [token, slot] : slot_of) {
    rows.turn.tokens.push_back(token);
    slots.push_back(slot);
  }
  rows.turn.version = session.version();
  rows.turn.rows = rows.lease->Arrange(slots);
  return rows;
}

}  // namespace memshift
