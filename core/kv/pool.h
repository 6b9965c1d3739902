#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/kv/row_allocator.h"
#include "core/kv/shape.h"
#include "kernels/device.h"

namespace memshift {

// Part of one layer's KV outside the pool: the keys after RoPE, then the values, each
// [token][head][head_dim] in bf16.
struct KvBlock {
  int layer = 0;
  std::span<const int32_t> slots;  // the pool row of each token
  HeadRange heads;
};

// Device memory for the KV of running requests and cached prefixes. A row holds one token for all
// layers. Threads may share a pool, as long as none reads a row that another is writing.
class KvPool {
 public:
  static absl::StatusOr<std::unique_ptr<KvPool>> Create(Backend& backend, KvShape shape, int rows);

  // For a pool that caches will fill. Left to requests, first touches nearly double a repair.
  void MakeResident();

  const KvShape& shape() const { return shape_; }
  RowAllocator& rows() { return rows_; }
  const RowAllocator& rows() const { return rows_; }
  KvLayer Layer(int rank, int layer) const;

  size_t BlockBytes(const KvBlock& block) const {
    return kSides * block.slots.size() * block.heads.count * shape_.head_bytes();
  }
  // Any head range works, whatever the pool's own split.
  absl::Status Read(const KvBlock& block, std::byte* out) const;
  absl::Status Write(const KvBlock& block, const std::byte* in);

 private:
  KvPool(Backend& backend, KvShape shape, int rows)
      : backend_(backend), shape_(shape), rows_(rows) {}

  size_t ShardBytes() const;
  absl::Status Transfer(const KvBlock& block, std::byte* packed, bool write) const;

  Backend& backend_;
  const KvShape shape_;
  RowAllocator rows_;
  std::vector<Buffer> shards_;  // per rank, [layer][side][row][head][head_dim]
};

}  // namespace memshift
