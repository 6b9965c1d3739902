#pragma once

#include <memory>
#include <string>

#include "services/corrector/audit.h"
#include "services/corrector/block_sender.h"
#include "services/corrector/encode_queue.h"
#include "services/corrector/options.h"
#include "services/corrector/prompt_builder.h"
#include "services/corrector/sessions.h"
#include "services/corrector/store_watcher.h"

namespace memshift {

// The calls of CorrectorService, without their transport. Threads may share one.
class Corrector {
 public:
  // `store` is HOST:PORT, and need not be up yet.
  static absl::StatusOr<std::unique_ptr<Corrector>> Create(const Runtime& runtime,
                                                           const CorrectorOptions& options,
                                                           const std::string& store,
                                                           CorrectorMetrics& metrics);

  absl::StatusOr<v1::PlanResponse> Plan(const Caller& caller, const v1::PlanRequest& request);
  absl::Status Prefill(const Caller& caller, const v1::PrefillRequest& request,
                       const StreamWriter& write);
  absl::StatusOr<v1::WarmResponse> Warm(const Caller& caller, const v1::WarmRequest& request);

  Sessions& sessions() { return sessions_; }
  void RefreshMetrics();

 private:
  Corrector(const Runtime& runtime, const CorrectorOptions& options, const std::string& store,
            CorrectorMetrics& metrics, std::unique_ptr<KvMemory> memory,
            std::vector<TokenId> encoding_context, Codec codec,
            std::unique_ptr<RetentionHead> head);

  // Computes a turn, and then sends its header and blocks.
  absl::StatusOr<PrefillResult> PrefillTurn(const v1::SessionOptions& session,
                                            const Transcript& transcript,
                                            const PrefillOptions& reuse, const PrefillHooks& hooks,
                                            BlockSender& sender, v1::PrefillHeader& header,
                                            v1::PrefillReport& report);
  PromptBuilder Builder(const Caller& caller, const std::string& user) const;
  std::vector<std::shared_ptr<const Chunk>> FetchChunks(const Caller& caller,
                                                        const std::vector<const Note*>& notes,
                                                        KvMemory::Version read_at,
                                                        std::vector<const Note*>& missed,
                                                        v1::PrefillReport& report);
  absl::StatusOr<std::vector<Note>> ReadPutNote(const v1::NoteEvent& event) const;
  void OnEvent(const v1::NoteEvent& event);

  const Runtime& runtime_;
  const std::optional<double> default_ratio_;
  CorrectorMetrics& metrics_;
  const std::unique_ptr<KvMemory> memory_;
  const ChunkEncoder encoder_;
  const MemoryClient notes_;
  const ChunkClient chunks_;
  ChunkSupply supply_;
  RingDirectory rings_;
  DeviceRings device_rings_{runtime_.backend->device(0)};
  // These run threads that use the members above.
  Sessions sessions_;
  EncodeQueue encode_queue_;
  ShadowAudit audit_;
  StoreWatcher watcher_;
};

}  // namespace memshift
