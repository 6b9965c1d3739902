// A session's second tier, as a forward pass reads it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/kv/pool.h"

namespace memshift {

class Model;

// Up to kPageTokens rows of all layers and heads, in host memory that every rank can read.
// kernels/page_ops.h gives the layout. Immutable once it is shared.
class PageRows {
 public:
  using Handle = std::shared_ptr<const PageRows>;

  // The keys of `slots` are turned to `positions`.
  static absl::StatusOr<Handle> Save(const Model& model, const KvPool& pool,
                                     std::span<const int32_t> slots, std::vector<double> positions);
  // DATA_LOSS for bytes that are not the Parts of a page of this model's shape.
  static absl::StatusOr<Handle> FromParts(const Model& model, std::span<const std::string> parts);

  // A copy with its keys turned to other positions, one for each token.
  absl::StatusOr<Handle> MovedTo(std::vector<double> positions) const;
  // Fills a pool row from each of these tokens.
  absl::Status Load(std::span<const int32_t> tokens, std::span<const int32_t> slots,
                    KvPool& pool) const;

  // Outside the process a page is a list of parts, as docs/reference/formats.md has them.
  int part_count() const;
  std::string Part(int index) const;

  uint64_t id() const { return id_; }  // random
  const std::vector<double>& positions() const { return positions_; }
  int tokens() const { return positions_.size(); }
  size_t bytes() const { return shape_.page_bytes(); }
  std::byte* data() const { return data_.get(); }
  PageBlock Block(int layer, int kv_head) const {
    return {data() + (layer * shape_.heads + kv_head) * PageBlock::Bytes(shape_.head_dim),
            shape_.head_dim};
  }

 private:
  PageRows(const Model& model, std::vector<double> positions);
  static absl::StatusOr<std::shared_ptr<PageRows>> Create(const Model& model,
                                                          std::vector<double> positions);

  // `block` is a KvBlock's bytes, with all heads.
  void Encode(int layer, std::span<const Bf16> block);
  void Decode(int layer, std::span<const int32_t> tokens, std::span<Bf16> block) const;

  const Model& model_;
  const KvShape shape_;
  const std::vector<double> positions_;
  uint64_t id_;
  Buffer data_;
};

// The rows that a sequence attends to besides those of its slot map.
struct PagedRows {
  struct Row {
    int32_t entries_before;  // of the slot map
    int32_t place;           // page * kPageTokens + token
  };

  std::vector<PageRows::Handle> pages;
  std::vector<Row> rows;  // in position order
};

}  // namespace memshift
