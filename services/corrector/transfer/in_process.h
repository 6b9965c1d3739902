#pragma once

#include "services/common/corrector_api.h"
#include "services/corrector/transfer/hand_over.h"

namespace memshift {

// A corrector as the worker of its own process calls it. The built-in engine decodes in the
// corrector's pool, so no KV is copied.
class InProcessCorrector final : public KvSource, public KvStager {
 public:
  InProcessCorrector(Corrector& corrector, HandOver& hand_over)
      : corrector_(corrector), hand_over_(hand_over) {}

  Evictor& pool() override { return corrector_.state().memory->evictor(); }
  absl::StatusOr<DeliveredKv> Prefill(const Caller& caller, v1::PrefillRequest request,
                                      int spare_rows) override;
  int HeldRows() override { return pool().pool().rows().busy(); }

  absl::StatusOr<v1::PlanResponse> Plan(const Caller& caller,
                                        const v1::PlanRequest& request) override;
  absl::StatusOr<v1::StageResponse> Stage(const Caller& caller,
                                          const v1::StageRequest& request) override;
  absl::StatusOr<v1::PrefillTrailer> Stream(const v1::PrefillRequest& request,
                                            const PrefillReader& reader) override;
  absl::StatusOr<bool> Release(const v1::StagedKv& kv, int answer_tokens) override;

 private:
  Corrector& corrector_;
  HandOver& hand_over_;
};

}  // namespace memshift
