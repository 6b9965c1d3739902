// What a worker asks of a corrector. The corrector in its own process is one implementation of each
// interface, and gRPC is the other. Threads may share them.
#pragma once

#include "client/cpp/corrector_client.h"
#include "core/reuse/generation.h"
#include "memshift/v1/chunk.pb.h"
#include "services/common/caller.h"

namespace memshift {

struct DeliveredKv {
  PromptKv kv;
  v1::PrefillReport report;
  std::string transfer;  // as a reply names it
  // Offers the answer's KV for the next turn. A failure costs that turn only time.
  std::function<void(AnswerKv)> keep_answer;
};

// For the built-in engine: a prompt's KV, in a pool that the worker can decode in.
class KvSource {
 public:
  virtual ~KvSource() = default;

  virtual Evictor& pool() = 0;
  // The rows may come with up to `spare_rows` more, for the answer.
  virtual absl::StatusOr<DeliveredKv> Prefill(const Caller& caller, v1::PrefillRequest request,
                                              int spare_rows) = 0;
  virtual absl::StatusOr<v1::PlanResponse> Plan(const Caller& caller,
                                                const v1::PlanRequest& request) = 0;
  virtual int HeldRows() = 0;  // for the worker's sake
  virtual absl::Status Readiness() { return absl::OkStatus(); }
  // Drops what it keeps between answers: all that an erasure concerns, or all if it is null.
  virtual void Forget(const v1::NoteEvent* /*erasure*/) {}
};

// For an outside engine: the calls of CorrectorService. An empty tenant is the worker's own.
class KvStager {
 public:
  virtual ~KvStager() = default;

  virtual absl::StatusOr<v1::PlanResponse> Plan(const Caller& caller,
                                                const v1::PlanRequest& request) = 0;
  virtual absl::StatusOr<v1::StageResponse> Stage(const Caller& caller,
                                                  const v1::StageRequest& request) = 0;
  virtual absl::StatusOr<v1::PrefillTrailer> Stream(const v1::PrefillRequest& request,
                                                    const PrefillReader& reader) = 0;
  // Whether every rank of an engine had confirmed its load. `answer_tokens` is 0 but for an answer.
  virtual absl::StatusOr<bool> Release(const v1::StagedKv& kv, int answer_tokens) = 0;
};

}  // namespace memshift
