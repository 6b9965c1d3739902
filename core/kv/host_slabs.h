#pragma once

#include <list>
#include <vector>

#include "base/mutex.h"
#include "kernels/device.h"

namespace memshift {

// Blocks of one size in a back end's host memory, cut from larger slabs. Pinning memory is slow,
// and a CPU reads scattered blocks faster from huge pages. Threads may share one. It must outlive
// its blocks.
class HostSlabs {
 public:
  HostSlabs(Backend& backend, size_t block_bytes) : backend_(backend), block_bytes_(block_bytes) {}

  // The contents are undefined. A slab goes with its last block.
  absl::StatusOr<Buffer> Allocate();

 private:
  struct Slab {
    Buffer memory;
    std::vector<std::byte*> free;
  };

  void Free(std::list<Slab>::iterator slab, std::byte* block);
  size_t SlabBlocks() const;

  Backend& backend_;
  const size_t block_bytes_;
  Mutex mutex_;
  std::list<Slab> slabs_ GUARDED_BY(mutex_);  // The oldest fill first, so that the others empty.
};

}  // namespace memshift
