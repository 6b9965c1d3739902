#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "client/cpp/memory_client.h"
#include "core/model/runtime.h"
#include "core/reuse/encoder.h"

namespace memshift {

// An encoder for each tenant that has set an encoding context, and one for all others. Threads may
// share it.
class TenantEncoders {
 public:
  TenantEncoders(const Runtime& runtime, KvMemory& memory, std::vector<TokenId> context,
                 Codec codec);

  const std::shared_ptr<const ChunkEncoder>& usual() const { return usual_; }

  // Asks `store`, which acts for the tenant, the first time. A failure gives the usual one, so it
  // costs only misses.
  std::shared_ptr<const ChunkEncoder> Find(const std::string& tenant, const MemoryClient& store);
  // For when a context may have changed.
  void Clear();

 private:
  std::shared_ptr<const ChunkEncoder> Make(const std::string& text) const;

  const Runtime& runtime_;
  KvMemory& memory_;
  const std::shared_ptr<const ChunkEncoder> usual_;
  std::mutex mutex_;  // Guards these two.
  std::map<std::string, std::shared_ptr<const ChunkEncoder>> by_tenant_;
  uint64_t clears_ = 0;
};

}  // namespace memshift
