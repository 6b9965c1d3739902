#include "services/corrector/transfer/device_rings.h"

#include <random>

#include "base/status.h"

namespace memshift {
namespace {

constexpr size_t kMostDeviceRings = 6;

}  // namespace

std::shared_ptr<const DeviceRing> DeviceRings::Take(int rank) {
  const MutexLock lock(mutex_);
  auto& [all, idle] = by_rank_[rank];
  if (idle.empty()) {
    if (all.size() == kMostDeviceRings) return nullptr;
    auto made = Create(backend_.device(rank));
    if (!made.ok()) return nullptr;
    idle.push_back(all.emplace_back(*std::move(made)).get());
  }
  const DeviceRing* ring = idle.back();
  idle.pop_back();
  return {ring, [this, rank](const DeviceRing* done) {
            const MutexLock again(mutex_);
            by_rank_[rank].idle.push_back(done);
          }};
}

absl::StatusOr<std::unique_ptr<DeviceRing>> DeviceRings::Create(Device& device) {
  constexpr size_t kBytes = DeviceRing::kHeaderBytes + SharedRing::kSlots * DeviceRing::kSlotBytes;
  ASSIGN_OR_RETURN(SharedBuffer shared, device.AllocateShared(kBytes));
  std::random_device random;
  const uint32_t nonce[] = {random(), random(), random(), random()};
  RETURN_IF_ERROR(device.Copy(shared.buffer.get(), nonce, sizeof nonce));
  auto ring = std::make_unique<DeviceRing>(DeviceRing{std::move(shared.buffer)});
  ring->description.set_cuda_ipc_handle(shared.handle);
  ring->description.set_size(kBytes);
  ring->description.set_nonce(nonce, sizeof nonce);
  return ring;
}

}  // namespace memshift
