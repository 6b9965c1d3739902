#include "core/kv/host_slabs.h"

#include <algorithm>

#include "base/status.h"

namespace memshift {

size_t HostSlabs::SlabBlocks() const {
  constexpr size_t kSlabBytes = 32 << 20;
  return std::clamp<size_t>(kSlabBytes / block_bytes_, 1, 64);
}

absl::StatusOr<Buffer> HostSlabs::Allocate() {
  const MutexLock lock(mutex_);
  auto slab = std::ranges::find_if(slabs_, [](const Slab& any) { return !any.free.empty(); });
  if (slab == slabs_.end()) {
    ASSIGN_OR_RETURN(Buffer memory, backend_.AllocateHost(SlabBlocks() * block_bytes_));
    slab = slabs_.insert(slabs_.end(), {std::move(memory)});
    for (size_t i = SlabBlocks(); i-- > 0;)
      slab->free.push_back(slab->memory.get() + i * block_bytes_);
  }
  std::byte* const block = slab->free.back();
  slab->free.pop_back();
  return Buffer(block, std::bind_front(&HostSlabs::Free, this, slab));
}

void HostSlabs::Free(std::list<Slab>::iterator slab, std::byte* block) {
  Buffer emptied;  // freed after the lock
  const MutexLock lock(mutex_);
  slab->free.push_back(block);
  if (slab->free.size() < SlabBlocks()) return;
  emptied = std::move(slab->memory);
  slabs_.erase(slab);
}

}  // namespace memshift
