#pragma once

#include "services/corrector/block_sender.h"
#include "services/corrector/corrector.h"
#include "services/corrector/staging.h"

namespace memshift {

// The calls that get a corrector's KV to workers and engines. Threads may share one.
class HandOver {
 public:
  HandOver(const Runtime& runtime, Corrector& corrector)
      : runtime_(runtime), corrector_(corrector) {}

  absl::Status Prefill(const Caller& caller, const v1::PrefillRequest& request,
                       const StreamWriter& write);
  absl::StatusOr<v1::StageResponse> Stage(const Caller& caller, const v1::StageRequest& request);
  absl::StatusOr<v1::ConfirmLoadResponse> ConfirmLoad(const Caller& caller,
                                                      const v1::ConfirmLoadRequest& request);
  absl::StatusOr<v1::ReleaseResponse> Release(const Caller& caller,
                                              const v1::ReleaseRequest& request);

 private:
  // Each sends the header and the blocks.
  absl::StatusOr<v1::PrefillTrailer> SendPrompt(const Caller& caller,
                                                const v1::PrefillRequest& request,
                                                BlockSender& sender);
  absl::StatusOr<v1::PrefillTrailer> SendTurn(const Caller& caller,
                                              const v1::PrefillRequest& request,
                                              BlockSender& sender);
  absl::StatusOr<v1::PrefillTrailer> SendStaged(const Caller& caller, const v1::StagedKv& name,
                                                BlockSender& sender);

  const Runtime& runtime_;
  Corrector& corrector_;
  RingDirectory rings_;
  DeviceRings device_rings_{runtime_.backend->device(0)};
  Staging& staging_ = corrector_.staging();
};

}  // namespace memshift
