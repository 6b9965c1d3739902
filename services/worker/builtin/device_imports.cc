#include "services/worker/builtin/device_imports.h"

#include "base/status.h"

namespace memshift {

absl::StatusOr<std::shared_ptr<const std::byte>> DeviceImports::Open(
    const v1::DeviceMemory& memory) {
  // More than one corrector has. Any beyond that are of one that has ended, and hold its memory.
  constexpr size_t kMostOpen = 8;
  const MutexLock lock(mutex_);
  if (const auto found = by_nonce_.find(memory.nonce()); found != by_nonce_.end())
    return found->second;
  if (by_nonce_.size() == kMostOpen) by_nonce_.clear();
  ASSIGN_OR_RETURN(Buffer buffer, device_.OpenShared(memory.cuda_ipc_handle()));
  std::string nonce(16, 0);
  RETURN_IF_ERROR(device_.Copy(nonce.data(), buffer.get(), nonce.size()));
  if (nonce != memory.nonce()) return FailedPrecondition("the handle opened other memory");
  return by_nonce_[nonce] = std::move(buffer);
}

}  // namespace memshift
