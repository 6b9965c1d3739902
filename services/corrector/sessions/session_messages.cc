#include "services/corrector/sessions/session_messages.h"

#include <algorithm>

#include "client/cpp/token_ranges.h"
#include "proto/limits.h"

namespace memshift {

absl::Status CheckSessionName(const SessionName& name) {
  if (name.id.empty() || std::max(name.id.size(), name.user.size()) > kMaxNameBytes) {
    return InvalidArgument("a session needs an id, and it and its user have at most {} bytes",
                           kMaxNameBytes);
  }
  return absl::OkStatus();
}

absl::StatusOr<TurnOptions> ParseSessionOptions(const v1::SessionOptions& session,
                                                PrefillOptions reuse) {
  RETURN_IF_ERROR(CheckSessionName({reuse.tenant, reuse.user, session.id()}));
  if (session.kv_budget() < 0 || session.answer_tokens() < 0) {
    return InvalidArgument("kv_budget and answer_tokens cannot be negative");
  }
  TurnOptions options{.reuse = std::move(reuse),
                      .budget = std::min(session.kv_budget(), kMaxSessionTokens),
                      .answer_tokens = session.answer_tokens()};
  if (session.engine_context() > 0) options.reader_context = session.engine_context();
  if (!session.retention().empty()) {
    ASSIGN_OR_RETURN(options.retention, FindRetention(session.retention()));
  }
  return options;
}

std::vector<int32_t> DescribeRows(const TurnResult& turn, const std::string& held_version,
                                  v1::SessionRows& rows) {
  rows.set_version(turn.version);
  rows.set_is_delta(!held_version.empty() && held_version == turn.previous_version);
  rows.mutable_positions()->Add(turn.positions.begin(), turn.positions.end());
  std::vector<int32_t> sent;
  std::vector<int32_t> slots;
  for (size_t i = 0; i < turn.live.size(); ++i) {
    if (rows.is_delta() && std::ranges::binary_search(turn.unchanged, turn.live[i])) continue;
    sent.push_back(turn.live[i]);
    slots.push_back(turn.prefill.rows.slots()[i]);
  }
  *rows.mutable_sent() = ToRanges(sent);
  if (rows.is_delta()) {
    std::vector<int32_t> dropped;
    std::ranges::set_difference(turn.previous_live, turn.unchanged, std::back_inserter(dropped));
    *rows.mutable_dropped() = ToRanges(dropped);
  }
  return slots;
}

std::vector<const PageRows*> DescribePages(const PagedRows& paged,
                                           const v1::SessionOptions& session,
                                           v1::SessionRows& rows) {
  const absl::flat_hash_set<uint64_t> held(session.held_pages().begin(),
                                           session.held_pages().end());
  std::vector<const PageRows*> sent;
  for (const PageRows::Handle& page : paged.pages) {
    v1::SessionPage& named = *rows.add_pages();
    named.set_id(page->id());
    if (!held.contains(page->id())) named.set_parts(sent.emplace_back(page.get())->part_count());
  }
  for (const PagedRows::Row& row : paged.rows) {
    rows.add_paged_places(row.place);
    rows.add_live_before(row.entries_before);
  }
  return sent;
}

int DenseShift(const TurnResult& turn) {
  return static_cast<int>(turn.live.size()) - 1 - turn.positions.back();
}

v1::SessionReport DescribeReport(const SessionReport& report) {
  v1::SessionReport message;
  message.set_dropped_tokens(report.dropped_tokens);
  message.set_recalled_tokens(report.recalled_tokens);
  message.set_moved_tokens(report.moved_tokens);
  message.set_kv_reads(report.kv_reads);
  message.set_over_budget(report.over_budget);
  message.set_paged_tokens(report.paged_tokens);
  message.set_resumed_tokens(report.resumed_tokens);
  message.set_budget_raised(report.is_widened);
  return message;
}

}  // namespace memshift
