#pragma once

#include <memory>

#include "base/ticker.h"
#include "core/schedule/runtime.h"
#include "core/session/context.h"
#include "core/session/table.h"
#include "memshift/v1/session.pb.h"
#include "services/common/caller.h"
#include "services/corrector/options.h"
#include "services/corrector/sessions/session_directory.h"
#include "services/corrector/sessions/stored_pages.h"

namespace memshift {

// A corrector's sessions, and the calls of SessionService. Threads may share one.
class Sessions {
 public:
  Sessions(const Runtime& runtime, KvMemory& memory, const StoreCalls& calls,
           const ChunkClient& store, std::unique_ptr<RetentionHead> head,
           const CorrectorOptions& options);

  SessionTable& table() { return table_; }
  const SessionContext& context() const { return context_; }

  void RecordTurn(const SessionName& name);
  void Erase(const v1::NoteEvent& erasure);
  // The result is the part that may have to wait, or null.
  std::function<void()> OnDropped(const v1::NoteEvent& event);

  absl::StatusOr<v1::ListSessionsResponse> List(const Caller& caller,
                                                const v1::ListSessionsRequest& request);
  absl::StatusOr<v1::GetSessionResponse> Get(const Caller& caller,
                                             const v1::GetSessionRequest& request);
  absl::StatusOr<v1::DeleteSessionResponse> Delete(const Caller& caller,
                                                   const v1::DeleteSessionRequest& request);

 private:
  const std::unique_ptr<RetentionHead> head_;
  SessionDirectory directory_;
  StoredPages stored_;
  PageCache pages_;
  SessionTable table_;
  const SessionContext context_;
  Ticker ticker_{absl::Seconds(1), [this] { table_.DropExpired(); }};
};

}  // namespace memshift
