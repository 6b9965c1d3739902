// Between the messages of a session's turn and the types of core/session.
#pragma once

#include "core/session/turn.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

absl::Status CheckSessionName(const SessionName& name);
absl::StatusOr<TurnOptions> ParseSessionOptions(const v1::SessionOptions& session,
                                                PrefillOptions reuse);

// Fills `rows` for a worker that holds `held_version`, and returns the slots to send.
std::vector<int32_t> DescribeRows(const TurnResult& turn, const std::string& held_version,
                                  v1::SessionRows& rows);
// The same of its second tier. Returns the pages to send.
std::vector<const PageRows*> DescribePages(const PagedRows& paged,
                                           const v1::SessionOptions& session,
                                           v1::SessionRows& rows);
// The positions by which a turn's keys move in the dense form.
int DenseShift(const TurnResult& turn);
v1::SessionReport DescribeReport(const SessionReport& report);

}  // namespace memshift
