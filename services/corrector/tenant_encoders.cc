#include "services/corrector/tenant_encoders.h"

#include <spdlog/spdlog.h>

#include "core/reuse/encoding_context.h"

namespace memshift {

TenantEncoders::TenantEncoders(const Runtime& runtime, KvMemory& memory,
                               std::vector<TokenId> context, Codec codec)
    : runtime_(runtime),
      memory_(memory),
      usual_(std::make_shared<ChunkEncoder>(*runtime.batcher, memory, std::move(context), codec)) {}

std::shared_ptr<const ChunkEncoder> TenantEncoders::Find(const std::string& tenant,
                                                         const MemoryClient& store) {
  std::unique_lock lock(mutex_);
  if (const auto found = by_tenant_.find(tenant); found != by_tenant_.end()) return found->second;
  const uint64_t asked_at = clears_;
  lock.unlock();
  const absl::StatusOr<std::string> text = store.EncodingContext();
  if (!text.ok()) return usual_;
  auto encoder = text->empty() ? usual_ : Make(*text);
  lock.lock();
  if (asked_at == clears_) by_tenant_[tenant] = encoder;
  return encoder;
}

std::shared_ptr<const ChunkEncoder> TenantEncoders::Make(const std::string& text) const {
  auto context = RenderEncodingContext(runtime_, text);
  if (context.ok() &&
      context->size() <= std::min(runtime_.config.context, memory_.pool().rows().capacity()) / 2) {
    return std::make_shared<ChunkEncoder>(*runtime_.batcher, memory_, *std::move(context),
                                          usual_->codec());
  }
  spdlog::warn(
      "a tenant's encoding context is not used: it must fit half of the model's context and of the "
      "pool");
  return usual_;
}

void TenantEncoders::Clear() {
  const std::lock_guard lock(mutex_);
  by_tenant_.clear();
  ++clears_;
}

}  // namespace memshift
