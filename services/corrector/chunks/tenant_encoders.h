#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "core/reuse/encoder.h"
#include "core/schedule/runtime.h"
#include "services/common/store_api.h"

namespace memshift {

// An encoder for each tenant that has set an encoding context, and one for all others. Threads may
// share it.
class TenantEncoders {
 public:
  TenantEncoders(const Runtime& runtime, KvMemory& memory, std::vector<TokenId> context,
                 Codec codec);

  const std::shared_ptr<const ChunkEncoder>& usual() const { return usual_; }

  // Asks `store` at a tenant's first call. A failure gives the usual one, so it
  // costs only misses.
  std::shared_ptr<const ChunkEncoder> Find(StoreApi& store, const Caller& caller);
  // For when a context may have changed.
  void Clear();

 private:
  std::shared_ptr<const ChunkEncoder> Make(const std::string& text) const;

  const Runtime& runtime_;
  KvMemory& memory_;
  const std::shared_ptr<const ChunkEncoder> usual_;
  Mutex mutex_;
  std::map<std::string, std::shared_ptr<const ChunkEncoder>> by_tenant_ GUARDED_BY(mutex_);
  uint64_t clears_ GUARDED_BY(mutex_) = 0;
};

}  // namespace memshift
