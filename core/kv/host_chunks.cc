#include "core/kv/host_chunks.h"

namespace memshift {
namespace {

constexpr size_t kPage = HostChunk::kPageBytes;

}  // namespace

absl::StatusOr<std::unique_ptr<HostChunks>> HostChunks::Create(Backend& backend, KvShape shape,
                                                               size_t budget_bytes) {
  std::unique_ptr<HostChunks> tier(new HostChunks(backend, shape, budget_bytes));
  if (budget_bytes >= kPage) {
    ASSIGN_OR_RETURN(tier->memory_, backend.AllocateHost(budget_bytes));
  }
  return tier;
}

void HostChunks::Insert(const Cache<const Chunk>::Evicted& evicted) {
  const Chunk& chunk = *evicted.value;
  const int count = (chunk.shard_bytes() + kPage - 1) / kPage * backend_.ranks();
  if (count > pages_.capacity()) return;
  std::optional<Rows> pages = pages_.Allocate(count);
  while (!pages && index_.EvictOne()) pages = pages_.Allocate(count);
  if (!pages || !Copy(chunk, *pages, false).ok()) return;
  index_.Insert(
      evicted.tenant, evicted.key,
      std::make_shared<HostChunk>(HostChunk{chunk.tokens(), chunk.codec(), *std::move(pages)}),
      count * kPage);
  for (const std::string& tag : evicted.tags) index_.Find(evicted.key, tag);
}

absl::StatusOr<std::shared_ptr<const Chunk>> HostChunks::Load(const std::string& key,
                                                              const std::string& tag) {
  const auto found = index_.Find(key, tag);
  if (found == nullptr) return nullptr;
  ASSIGN_OR_RETURN(auto chunk, Chunk::Create(backend_, shape_, found->tokens, found->codec));
  RETURN_IF_ERROR(Copy(*chunk, found->pages, true));
  return chunk;
}

absl::Status HostChunks::Copy(const Chunk& chunk, const Rows& pages, bool to_device) const {
  const size_t count = pages.size() / backend_.ranks();
  for (int rank = 0; rank < backend_.ranks(); ++rank) {
    const auto own = pages.slots().subspan(rank * count, count);
    // Neighbouring pages go in one copy.
    for (size_t first = 0, end = 0; first < count; first = end) {
      for (end = first + 1; end < count && own[end] == own[end - 1] + 1;) ++end;
      std::byte* from = chunk.data(rank) + first * kPage;
      std::byte* to = memory_.get() + own[first] * kPage;
      if (to_device) std::swap(from, to);
      const size_t bytes = std::min(end * kPage, chunk.shard_bytes()) - first * kPage;
      RETURN_IF_ERROR(backend_.device(rank).Copy(to, from, bytes));
    }
  }
  return absl::OkStatus();
}

}  // namespace memshift
