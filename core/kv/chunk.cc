#include "core/kv/chunk.h"

#include <bit>
#include <cstring>

namespace memshift {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr size_t kPartBytes = 1 << 20;  // The size that gRPC moves fastest.

struct PartHeader {
  uint32_t magic = 0x564b534d;  // "MSKV"
  uint32_t version = 1;
  uint32_t codec;
  uint32_t tokens;
  uint32_t heads;
  uint32_t head_dim;
  uint32_t first_layer;
  uint32_t layers;

  friend bool operator==(const PartHeader&, const PartHeader&) = default;
};

PartHeader HeaderOf(const KvShape& shape, Codec codec, uint32_t tokens, uint32_t first_layer,
                    uint32_t layers) {
  return {.codec = static_cast<uint32_t>(codec),
          .tokens = tokens,
          .heads = static_cast<uint32_t>(shape.heads),
          .head_dim = static_cast<uint32_t>(shape.head_dim),
          .first_layer = first_layer,
          .layers = layers};
}

}  // namespace

absl::StatusOr<std::shared_ptr<Chunk>> Chunk::Create(Backend& backend, KvShape shape, int tokens,
                                                     Codec codec) {
  std::shared_ptr<Chunk> chunk(new Chunk(backend, shape, tokens, codec));
  for (int rank = 0; rank < backend.ranks(); ++rank) {
    ASSIGN_OR_RETURN(chunk->shards_.emplace_back(),
                     backend.device(rank).Allocate(chunk->shard_bytes()));
  }
  return chunk;
}

absl::StatusOr<std::shared_ptr<Chunk>> Chunk::Quantized(Codec codec) const {
  MEMSHIFT_CHECK(codec_ == Codec::kBf16 && codec != Codec::kBf16);
  ASSIGN_OR_RETURN(auto chunk, Create(backend_, shape_, tokens_, codec));
  const int heads = shape_.layers * shape_.HeadsOf(0, backend_.ranks()).count;
  for (int rank = 0; rank < backend_.ranks(); ++rank) {
    RETURN_IF_ERROR(backend_.device(rank).Quantize(
        {data(rank), chunk->data(rank), codec, tokens_, heads, shape_.head_dim}));
  }
  return chunk;
}

size_t Chunk::shard_bytes() const {
  return HeadBytes() * shape_.HeadsOf(0, backend_.ranks()).count * shape_.layers;
}

int Chunk::PartLayers() const {
  return std::max<int>(1, kPartBytes / (HeadBytes() * shape_.heads));
}

absl::StatusOr<std::string> Chunk::ExportPart(int index) const {
  const int first = index * PartLayers();
  const int layers = std::min(PartLayers(), shape_.layers - first);
  const PartHeader header = HeaderOf(shape_, codec_, tokens_, first, layers);
  std::string part(sizeof header + HeadBytes() * shape_.heads * layers, 0);
  std::memcpy(part.data(), &header, sizeof header);
  RETURN_IF_ERROR(CopyLayers(first, layers, part.data() + sizeof header, false));
  return part;
}

absl::Status Chunk::ImportPart(std::string_view part) {
  PartHeader header{};
  if (part.size() < sizeof header) return DataLoss("a chunk's part is cut short");
  std::memcpy(static_cast<void*>(&header), part.data(), sizeof header);
  part.remove_prefix(sizeof header);
  if (header != HeaderOf(shape_, codec_, tokens_, imported_layers_, header.layers) ||
      header.layers > shape_.layers - imported_layers_ ||
      part.size() != HeadBytes() * shape_.heads * header.layers) {
    return DataLoss("a chunk's part has another format or shape than its key promises");
  }
  RETURN_IF_ERROR(
      CopyLayers(imported_layers_, header.layers, const_cast<char*>(part.data()), true));
  imported_layers_ += header.layers;
  return absl::OkStatus();
}

absl::Status Chunk::CopyLayers(int first, int count, char* host, bool to_device) const {
  const int ranks = backend_.ranks();
  // A lone rank's layers are one range on both sides.
  const int step = ranks == 1 ? count : 1;
  for (int rank = 0; rank < ranks; rank += to_device ? 1 : shape_.Copies(ranks)) {
    const HeadRange heads = shape_.HeadsOf(rank, ranks);
    const size_t layer_bytes = HeadBytes() * heads.count;
    for (int layer = 0; layer < count; layer += step) {
      void* from = data(rank) + (first + layer) * layer_bytes;
      void* to = host + (layer * shape_.heads + heads.first) * HeadBytes();
      if (to_device) std::swap(from, to);
      RETURN_IF_ERROR(backend_.device(rank).Copy(to, from, step * layer_bytes));
    }
  }
  return absl::OkStatus();
}

}  // namespace memshift
