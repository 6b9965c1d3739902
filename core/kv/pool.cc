#include "core/kv/pool.h"

namespace memshift {

absl::StatusOr<std::unique_ptr<KvPool>> KvPool::Create(Backend& backend, KvShape shape, int rows) {
  RETURN_IF_ERROR(shape.CheckSplit(backend.ranks()));
  std::unique_ptr<KvPool> pool(new KvPool(backend, shape, rows));
  for (int rank = 0; rank < backend.ranks(); ++rank) {
    ASSIGN_OR_RETURN(pool->shards_.emplace_back(),
                     backend.device(rank).Allocate(pool->ShardBytes()));
  }
  return pool;
}

size_t KvPool::ShardBytes() const {
  return shape_.token_bytes() / shape_.heads * shape_.HeadsOf(0, backend_.ranks()).count *
         rows_.capacity();
}

void KvPool::MakeResident() {
  for (int rank = 0; rank < backend_.ranks(); ++rank) {
    backend_.device(rank).MakeResident(shards_[rank], ShardBytes());
  }
}

KvLayer KvPool::Layer(int rank, int layer) const {
  const size_t side = static_cast<size_t>(rows_.capacity()) *
                      shape_.HeadsOf(rank, backend_.ranks()).count * shape_.head_dim;
  Bf16* keys = As<Bf16>(shards_[rank]) + side * kSides * layer;
  return {{keys, keys + side}};
}

absl::Status KvPool::Read(const KvBlock& block, std::byte* out) const {
  return Transfer(block, out, false);
}

absl::Status KvPool::Write(const KvBlock& block, const std::byte* in) {
  return Transfer(block, const_cast<std::byte*>(in), true);
}

absl::Status KvPool::Transfer(const KvBlock& block, std::byte* packed, bool write) const {
  const int ranks = backend_.ranks();
  const size_t head = shape_.head_bytes();
  for (int rank = 0; rank < ranks; rank += write ? 1 : shape_.Copies(ranks)) {
    const HeadRange held = shape_.HeadsOf(rank, ranks);
    const HeadRange common = held.Overlap(block.heads);
    if (common.count == 0) continue;
    for (int side = 0; side < kSides; ++side) {
      const RowTransfer transfer{
          .scattered = reinterpret_cast<std::byte*>(Layer(rank, block.layer).sides[side]) +
                       (common.first - held.first) * head,
          .scattered_stride = held.count * head,
          .slots = block.slots,
          .packed = packed + side * BlockBytes(block) / kSides +
                    (common.first - block.heads.first) * head,
          .packed_stride = block.heads.count * head,
          .row_bytes = common.count * head};
      Device& device = backend_.device(rank);
      RETURN_IF_ERROR(write ? device.WriteRows(transfer) : device.ReadRows(transfer));
    }
  }
  return absl::OkStatus();
}

}  // namespace memshift
