#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/kv/codec.h"
#include "core/kv/shape.h"
#include "kernels/device.h"

namespace memshift {

// The KV of one note in device memory, with keys before RoPE. Whoever makes a chunk fills it once,
// and then shares it as const.
//
// Outside the device it is a list of parts, each a group of layers. Parts do not depend on the
// number of ranks; docs/reference/formats.md gives their layout.
class Chunk {
 public:
  // The contents are undefined.
  static absl::StatusOr<std::shared_ptr<Chunk>> Create(Backend& backend, KvShape shape, int tokens,
                                                       Codec codec = Codec::kBf16);

  // A copy of this bf16 chunk in another codec.
  absl::StatusOr<std::shared_ptr<Chunk>> Quantized(Codec codec) const;

  int tokens() const { return tokens_; }
  Codec codec() const { return codec_; }
  size_t bytes() const { return HeadBytes() * shape_.heads * shape_.layers; }
  size_t shard_bytes() const;  // on each rank
  std::byte* data(int rank) const { return shards_[rank].get(); }

  int part_count() const { return (shape_.layers + PartLayers() - 1) / PartLayers(); }
  absl::StatusOr<std::string> ExportPart(int index) const;
  // Takes the parts in order. DATA_LOSS for one of another format, shape or place.
  absl::Status ImportPart(std::string_view part);
  bool imported() const { return imported_layers_ == shape_.layers; }

 private:
  Chunk(Backend& backend, KvShape shape, int tokens, Codec codec)
      : backend_(backend), shape_(shape), tokens_(tokens), codec_(codec) {}

  size_t HeadBytes() const { return ChunkHeadBytes(codec_, tokens_, shape_.head_dim); }
  int PartLayers() const;
  absl::Status CopyLayers(int first, int count, char* host, bool to_device) const;

  Backend& backend_;
  const KvShape shape_;
  const int tokens_;
  const Codec codec_;
  int imported_layers_ = 0;
  std::vector<Buffer> shards_;  // per rank, as kernels/chunk_layout.h gives it
};

}  // namespace memshift
