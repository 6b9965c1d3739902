#include "services/corrector/chunks/tenant_encoders.h"

#include <spdlog/spdlog.h>

#include "core/reuse/encoding_context.h"

namespace memshift {

TenantEncoders::TenantEncoders(const Runtime& runtime, KvMemory& memory,
                               std::vector<TokenId> context, Codec codec)
    : runtime_(runtime),
      memory_(memory),
      usual_(
          std::make_shared<ChunkEncoder>(*runtime.scheduler, memory, std::move(context), codec)) {}

std::shared_ptr<const ChunkEncoder> TenantEncoders::Find(StoreApi& store, const Caller& caller) {
  const MutexLock lock(mutex_);
  if (const auto found = by_tenant_.find(caller.tenant); found != by_tenant_.end())
    return found->second;
  const uint64_t asked_at = clears_;
  auto encoder = Unlocked(mutex_, [&]() -> std::shared_ptr<const ChunkEncoder> {
    const auto context =
        store.Ask<v1::GetEncodingContextResponse>(caller, v1::GetEncodingContextRequest());
    return !context.ok() ? nullptr : context->text().empty() ? usual_ : Make(context->text());
  });
  if (encoder == nullptr) return usual_;
  if (asked_at == clears_) by_tenant_[caller.tenant] = encoder;
  return encoder;
}

std::shared_ptr<const ChunkEncoder> TenantEncoders::Make(const std::string& text) const {
  auto context = RenderEncodingContext(runtime_, text);
  if (context.ok() &&
      context->size() <= std::min(runtime_.config.context, memory_.pool().rows().capacity()) / 2) {
    return std::make_shared<ChunkEncoder>(*runtime_.scheduler, memory_, *std::move(context),
                                          usual_->codec());
  }
  spdlog::warn(
      "a tenant's encoding context is not used: it must fit half of the model's context and of the "
      "pool");
  return usual_;
}

void TenantEncoders::Clear() {
  const MutexLock lock(mutex_);
  by_tenant_.clear();
  ++clears_;
}

}  // namespace memshift
