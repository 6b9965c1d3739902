#pragma once

#include "services/corrector/corrector.h"
#include "services/corrector/transfer/block_sender.h"
#include "services/corrector/transfer/staging.h"

namespace memshift {

// The calls that get a corrector's KV to workers and engines. Threads may share one.
class HandOver {
 public:
  explicit HandOver(Corrector& corrector) : corrector_(corrector) {}

  absl::Status Prefill(const Caller& caller, const v1::PrefillRequest& request,
                       const StreamWriter& stream);
  absl::StatusOr<v1::StageResponse> Stage(const Caller& caller, const v1::StageRequest& request);
  absl::StatusOr<v1::ConfirmLoadResponse> ConfirmLoad(const Caller& caller,
                                                      const v1::ConfirmLoadRequest& request);
  absl::StatusOr<v1::ReleaseResponse> Release(const Caller& caller,
                                              const v1::ReleaseRequest& request);
  absl::StatusOr<v1::LendWeightsResponse> DescribeWeights(
      const v1::LendWeightsRequest& request) const;
  // `next` fills in each message of the stream, and then returns false.
  absl::Status TakeAnswer(const Caller& caller,
                          const std::function<bool(v1::KeepAnswerRequest&)>& next);

 private:
  // The rank whose GPU a caller of that split is on, if it splits the model as this process does.
  std::optional<int> RankBeside(const v1::HeadSplit& split) const;
  absl::Status SendTurn(const v1::PrefillRequest& request, const ComputedPrompt& computed,
                        BlockSender& sender) const;

  Corrector& corrector_;
  CorrectorState& state_ = corrector_.state();
  const Runtime& runtime_ = state_.runtime;
  RingDirectory rings_;
  DeviceRings device_rings_{*runtime_.backend};
  Staging& staging_ = state_.staging;
};

}  // namespace memshift
