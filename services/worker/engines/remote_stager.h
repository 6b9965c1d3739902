#pragma once

#include "services/common/corrector_api.h"

namespace memshift {

// A corrector in another process, for an outside engine.
class RemoteStager final : public KvStager {
 public:
  explicit RemoteStager(CorrectorClient corrector) : corrector_(std::move(corrector)) {}

  absl::StatusOr<v1::PlanResponse> Plan(const Caller& caller,
                                        const v1::PlanRequest& request) override {
    return corrector_.ForTenant(caller.tenant).Plan(request);
  }
  absl::StatusOr<v1::StageResponse> Stage(const Caller& caller,
                                          const v1::StageRequest& request) override {
    return corrector_.ForTenant(caller.tenant).Stage(request, caller.interrupt);
  }
  absl::StatusOr<v1::PrefillTrailer> Stream(const v1::PrefillRequest& request,
                                            const PrefillReader& reader) override {
    return corrector_.Prefill(request, reader);
  }
  absl::StatusOr<bool> Release(const v1::StagedKv& kv, int answer_tokens) override {
    return corrector_.Release(kv, answer_tokens);
  }

 private:
  const CorrectorClient corrector_;
};

}  // namespace memshift
