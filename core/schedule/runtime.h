#pragma once

#include <memory>

#include "core/model/model_text.h"
#include "core/schedule/scheduler.h"

namespace memshift {

// A model ready to run. The roles of one process share it.
struct Runtime : ModelText {
  static absl::StatusOr<std::unique_ptr<Runtime>> Load(const RuntimeOptions& options);

  // The size of a pool or a cache that was given none, over all ranks.
  int64_t DefaultKvBytes() const;
  // The rows of a KV pool of `bytes`. 0 gives the default, or more if that is too little for the
  // context or 16,384 tokens of it, and for the four states that a hybrid's request may hold.
  int PoolRows(int64_t bytes) const;

  std::unique_ptr<Backend> backend;
  std::unique_ptr<Model> model;
  std::unique_ptr<Scheduler> scheduler;
};

}  // namespace memshift
