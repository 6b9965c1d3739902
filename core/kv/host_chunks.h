#pragma once

#include <memory>
#include <string>

#include "base/cache.h"
#include "core/kv/chunk.h"
#include "core/kv/row_allocator.h"

namespace memshift {

// A chunk's bytes in pages of host memory.
struct HostChunk {
  static constexpr size_t kPageBytes = 64 << 10;

  int tokens;
  Codec codec;
  Rows pages;  // an equal number for each rank
};

// The tier between a GPU's memory and the store: the chunks that the GPU has no room for. Its
// memory is pinned once and dealt out in pages, because pinning and unpinning stall the GPU.
// Threads may share it.
class HostChunks {
 public:
  // With no budget it holds nothing.
  static absl::StatusOr<std::unique_ptr<HostChunks>> Create(Backend& backend, KvShape shape,
                                                            size_t budget_bytes);

  // Keeps a copy if there is room, or room can be made.
  void Insert(const Cache<const Chunk>::Evicted& evicted);
  // A new chunk on the device, or null on a miss.
  absl::StatusOr<std::shared_ptr<const Chunk>> Load(const std::string& key, const std::string& tag);

  Cache<const HostChunk>& index() { return index_; }

 private:
  HostChunks(Backend& backend, KvShape shape, size_t budget_bytes)
      : backend_(backend),
        shape_(shape),
        pages_(budget_bytes / HostChunk::kPageBytes),
        index_(budget_bytes) {}

  absl::Status Copy(const Chunk& chunk, const Rows& pages, bool to_device) const;

  Backend& backend_;
  const KvShape shape_;
  Buffer memory_;
  RowAllocator pages_;
  Cache<const HostChunk> index_;
};

}  // namespace memshift
