#include "core/schedule/runtime.h"

#include <malloc.h>

#include <algorithm>

#include "core/hub/hub.h"
#include "core/model/adapter.h"

namespace memshift {

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Load(const RuntimeOptions& options) {
  auto runtime = std::make_unique<Runtime>();
  ASSIGN_OR_RETURN(runtime->backend, OpenBackend(options.backend));
  std::unique_ptr<EncodingAdapter> adapter;
  if (!options.encoding_adapter.empty()) {
    ASSIGN_OR_RETURN(adapter, EncodingAdapter::Open(options.encoding_adapter));
  }
  // What cannot run is refused before its weights are downloaded.
  const auto preview = [&](const std::filesystem::path& start) {
    ModelText text;
    RETURN_IF_ERROR(text.Read(start, options).status());
    return Model::Check(*runtime->backend, text.config);
  };
  ASSIGN_OR_RETURN(auto path, ResolveModel(options.model, ModelFiles::kNoWeights, preview));
  ASSIGN_OR_RETURN(const std::string tokenizer, runtime->Read(path, options));
  RETURN_IF_ERROR(Model::Check(*runtime->backend, runtime->config));
  if (!options.random_weights) {
    ASSIGN_OR_RETURN(path, ResolveModel(options.model));
  }
  ASSIGN_OR_RETURN(const auto checkpoint, options.random_weights
                                              ? RandomCheckpoint(1)
                                              : OpenCheckpoint(path, runtime->config));
  const int bits = options.quantize == "int8" ? 8 : options.quantize == "int4" ? 4 : 0;
  ASSIGN_OR_RETURN(runtime->model, Model::Load(*runtime->backend, runtime->config, *checkpoint,
                                               tokenizer, {adapter.get(), bits}));
  runtime->scheduler = std::make_unique<Scheduler>(*runtime->model);
  malloc_trim(0);  // Loading leaves the heap full of freed tensors.
  return runtime;
}

int64_t Runtime::DefaultKvBytes() const {
  const KvShape shape = model->config().kv();
  const int shares = shape.heads / shape.HeadsOf(0, backend->ranks()).count;
  return backend->traits().default_kv_bytes * (backend->traits().has_own_memory ? shares : 1);
}

int Runtime::PoolRows(int64_t bytes) const {
  const int64_t token_bytes = model->config().kv().token_bytes();
  if (bytes == 0) {
    bytes = std::max(DefaultKvBytes(), token_bytes * (std::min(model->config().context, 16384) +
                                                      4 * model->config().state_rows()));
  }
  return std::clamp<int64_t>(bytes / token_bytes, 1, 1 << 30);
}

}  // namespace memshift
