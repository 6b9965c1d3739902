#pragma once

#include <string>
#include <vector>

#include "core/session/retention.h"
#include "core/session/slot_map.h"
#include "core/session/table.h"

namespace memshift {

struct TurnOptions {
  PrefillOptions reuse;
  int budget = 0;  // in rows, the fixed tokens included; 0 drops nothing
  const Retention* retention = &Retentions().front();
  int answer_tokens = 0;  // Positions are kept free for these, up to a quarter of the context.
  // A reader that cannot attend to pages gets every row in place of a second tier, as far as its
  // context and the pool hold them.
  bool reads_pages = true;
  int reader_context = INT32_MAX;
  // Tells the store how far its changes had been followed when the turn's notes were read.
  std::string cursor;
};

struct TurnResult {
  PrefillResult prefill;  // with a row for each live token
  SessionReport report;
  std::vector<int32_t> live;       // tokens of the transcript
  std::vector<int32_t> positions;  // of each; an answer goes on from the last
  PagedRows paged;
  absl::Duration fetch_time;  // of pages
  std::string version;
  // Whoever holds the rows of `previous_version` still has those of the live tokens in `unchanged`.
  std::string previous_version;
  std::vector<int32_t> previous_live;
  std::vector<int32_t> unchanged;
};

// Computing the result brings a session up to `transcript`, and within its budget, and fills all of
// `turn` but its prefill. After a failure the session holds some prefix of the transcript, and can
// go on. The arguments must outlive the result.
absl::StatusOr<std::unique_ptr<AdmittedPrompt>> AdmitTurn(
    const SessionContext& context, SessionTable::Hold& hold, const Transcript& transcript,
    const TurnOptions& options, const Interrupt& interrupt, TurnResult& turn);

// All stages in one call.
absl::StatusOr<TurnResult> RunTurn(const SessionContext& context, SessionTable::Hold& hold,
                                   const Transcript& transcript, const TurnOptions& options,
                                   const PrefillHooks& hooks);

}  // namespace memshift
