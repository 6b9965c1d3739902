#pragma once

#include <memory>
#include <string>

#include "core/session/turn.h"
#include "services/common/store_watcher.h"
#include "services/corrector/audit.h"
#include "services/corrector/encode_queue.h"
#include "services/corrector/options.h"
#include "services/corrector/prompt_builder.h"
#include "services/corrector/sessions.h"
#include "services/corrector/staging.h"
#include "services/corrector/tenant_encoders.h"

namespace memshift {

// A prompt whose KV is in the pool.
struct ComputedPrompt {
  v1::PlanResponse plan;
  TurnResult turn;  // Without a session, only its `prefill` is set.
  v1::PrefillTrailer trailer;
};

// Hears of a prompt without a session while it is computed.
struct PromptListener {
  std::function<absl::Status(const v1::PlanResponse&)> on_admitted;
  std::function<absl::Status(int layer, const Rows& rows)> on_layer;
};

// Turns prompts into KV in its pool. Threads may share one.
class Corrector {
 public:
  // `stores` must outlive it, and need not be up yet.
  static absl::StatusOr<std::unique_ptr<Corrector>> Create(const Runtime& runtime,
                                                           const CorrectorOptions& options,
                                                           const Peers& stores,
                                                           CorrectorMetrics& metrics);

  absl::StatusOr<v1::PlanResponse> Plan(const Caller& caller, const v1::PlanRequest& request);
  absl::StatusOr<ComputedPrompt> Compute(const Caller& caller, const v1::PrefillRequest& request,
                                         const PromptListener& listener = {});
  absl::StatusOr<v1::WarmResponse> Warm(const Caller& caller, const v1::WarmRequest& request);

  const KvPool& pool() const { return memory_->pool(); }
  Sessions& sessions() { return sessions_; }
  Staging& staging() { return staging_; }
  RunningWork& running() { return running_; }
  void RefreshMetrics();

 private:
  Corrector(const Runtime& runtime, const CorrectorOptions& options, const Peers& stores,
            CorrectorMetrics& metrics, std::unique_ptr<KvMemory> memory,
            std::vector<TokenId> encoding_context, Codec codec,
            std::unique_ptr<RetentionHead> head);

  absl::Status Guard(const Prompt& prompt, bool checked, PrefillOptions& options,
                     v1::GuardReport& report) const;
  absl::Status CheckOpening(const std::string& tenant, const Prompt& prompt,
                            const Interrupt& interrupt, PrefillResult& result,
                            v1::PrefillReport& report);
  absl::StatusOr<TurnResult> ComputeTurn(const v1::SessionOptions& session,
                                         const Transcript& transcript, const PrefillOptions& reuse,
                                         const PrefillHooks& hooks);
  absl::StatusOr<BuiltPrompt> Build(const Caller& caller, const v1::Prompt& prompt,
                                    const v1::SessionOptions& session);
  PromptBuilder Builder(const Peer& store, const Caller& caller, const std::string& user,
                        bool leased);
  std::vector<std::shared_ptr<const Chunk>> FetchChunks(const Caller& caller,
                                                        const std::vector<const Note*>& notes,
                                                        KvMemory::Version read_at,
                                                        std::vector<const Note*>& missed,
                                                        v1::PrefillReport& report);
  absl::StatusOr<std::vector<Note>> BuildNotes(
      const Caller& caller, const std::string& user,
      const google::protobuf::RepeatedPtrField<v1::Part>& parts);
  absl::StatusOr<std::vector<Note>> ReadPutNote(const v1::NoteEvent& event);
  StoreWatcher::Rest OnEvent(const v1::NoteEvent& event);
  void Withdraw(const v1::NoteEvent& event);
  StoreWatcher::Rest Erase(const v1::NoteEvent& erasure);
  StoreWatcher::Rest OnReset();
  void OnCursor(const std::string& cursor);

  const Runtime& runtime_;
  const std::optional<double> default_ratio_;
  const bool detect_by_default_;
  CorrectorMetrics& metrics_;
  const std::unique_ptr<KvMemory> memory_;
  TenantEncoders encoders_;
  StoreCalls calls_;
  ChunkClient chunks_;
  ChunkSupply supply_;
  NoteDetector detector_;
  RunningWork running_;
  OwnerSettings owners_;
  std::atomic<bool> has_hot_notes_ = false;
  // These run threads that use the members above.
  Staging staging_;
  Sessions sessions_;
  EncodeQueue encode_queue_;
  ShadowAudit audit_;
  StoreWatcher watcher_;
};

}  // namespace memshift
