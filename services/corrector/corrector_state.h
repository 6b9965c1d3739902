#pragma once

#include <atomic>
#include <memory>

#include "services/common/running_work.h"
#include "services/common/store_watcher.h"
#include "services/corrector/audit/audit.h"
#include "services/corrector/chunks/encode_queue.h"
#include "services/corrector/chunks/tenant_encoders.h"
#include "services/corrector/options.h"
#include "services/corrector/prompt/prompt_log.h"
#include "services/corrector/prompt/recurring_text.h"
#include "services/corrector/sessions/sessions.h"
#include "services/corrector/transfer/engine_salts.h"
#include "services/corrector/transfer/pass_through.h"
#include "services/corrector/transfer/staging.h"

namespace memshift {

// All that a corrector keeps between requests. It follows the store, and drops what an edit, a
// delete or an erasure takes back. Threads may share it.
class CorrectorState {
 public:
  // The arguments must outlive it, and the stores need not be up yet.
  static absl::StatusOr<std::unique_ptr<CorrectorState>> Create(const Runtime& runtime,
                                                                const CorrectorOptions& options,
                                                                const Peers& stores,
                                                                prometheus::Registry& registry);

  // Reads these memories' notes, as their tenant encodes them.
  absl::StatusOr<std::vector<Note>> ReadNotes(
      const Caller& caller, const std::string& user,
      const google::protobuf::RepeatedPtrField<v1::Part>& parts);
  // As EngineSalts has it. Empty without a lease, since a deletion may then not have arrived.
  std::string ExactSalt(const Caller& caller, const v1::Prompt& prompt,
                        const v1::SessionOptions& session);
  void RefreshMetrics();

 private:
  struct Loaded;

  CorrectorState(const Runtime& runtime, const CorrectorOptions& options, const Peers& stores,
                 prometheus::Registry& registry, Loaded loaded);

  absl::StatusOr<std::vector<Note>> ReadPutNote(const v1::NoteEvent& event);
  StoreWatcher::Rest OnEvent(const v1::NoteEvent& event);
  void Withdraw(const v1::NoteEvent& event);
  StoreWatcher::Rest Erase(const v1::NoteEvent& erasure);
  StoreWatcher::Rest OnReset();
  void OnCursor(const std::string& cursor);

  std::atomic<bool> has_hot_notes_ = false;

 public:
  const Runtime& runtime;
  CorrectorMetrics metrics;
  const std::unique_ptr<KvMemory> memory;
  TenantEncoders encoders;
  StoreCalls calls;
  ChunkClient stored_chunks;
  Planner planner{runtime.config};
  ChunkProvider chunks;
  NoteDetector detector;
  RecurringText recurring;
  PromptLog prompts;
  RunningWork running;
  OwnerSettings owners;
  EngineSalts salts;
  PassThrough pass_through{runtime.config, planner};
  // These run threads that use the members above.
  Sessions sessions;
  EncodeQueue encode_queue;
  ShadowAudit audit;
  Staging staging;
  StoreWatcher watcher;
};

}  // namespace memshift
