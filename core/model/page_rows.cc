#include "core/model/page_rows.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "absl/random/random.h"
#include "core/model/model.h"
#include "kernels/cpu/page_math.h"
#include "kernels/cpu/vector_math.h"

namespace memshift {
namespace {

constexpr size_t kPagePartBytes = 1 << 20;  // The size that gRPC moves fastest.

// The first part. A position for each token follows it.
struct PageHeader {
  uint32_t magic = 0x4750534d;  // "MSPG"
  uint32_t version = 1;
  uint32_t layers;
  uint32_t heads;
  uint32_t head_dim;
  uint32_t tokens;
  uint64_t id;

  friend bool operator==(const PageHeader&, const PageHeader&) = default;
};

PageHeader PageHeaderOf(const KvShape& shape, uint32_t tokens, uint64_t id) {
  return {.layers = static_cast<uint32_t>(shape.layers),
          .heads = static_cast<uint32_t>(shape.heads),
          .head_dim = static_cast<uint32_t>(shape.head_dim),
          .tokens = tokens,
          .id = id};
}

}  // namespace

PageRows::PageRows(const Model& model, std::vector<double> positions)
    : model_(model),
      shape_(model.config().kv()),
      positions_(std::move(positions)),
      id_(absl::Uniform<uint64_t>(absl::BitGen())) {}

absl::StatusOr<std::shared_ptr<PageRows>> PageRows::Create(const Model& model,
                                                           std::vector<double> positions) {
  MEMSHIFT_CHECK(!positions.empty() && positions.size() <= kPageTokens);
  std::shared_ptr<PageRows> page(new PageRows(model, std::move(positions)));
  ASSIGN_OR_RETURN(page->data_, model.page_memory().Allocate());
  return page;
}

void PageRows::Encode(int layer, std::span<const Bf16> block) {
  for (int head = 0; head < shape_.heads; ++head) {
    const Bf16* keys = &block[head * shape_.head_dim];
    cpu::PageLoops().encode(keys, keys + block.size() / kSides, shape_.heads * shape_.head_dim,
                            tokens(), Block(layer, head));
  }
}

void PageRows::Decode(int layer, std::span<const int32_t> tokens, std::span<Bf16> block) const {
  Bf16* key = block.data();
  for (const int32_t token : tokens) {
    for (int head = 0; head < shape_.heads; ++head, key += shape_.head_dim)
      cpu::PageLoops().decode(Block(layer, head), token, key, key + block.size() / kSides);
  }
}

absl::StatusOr<PageRows::Handle> PageRows::Save(const Model& model, const KvPool& pool,
                                                std::span<const int32_t> slots,
                                                std::vector<double> positions) {
  ASSIGN_OR_RETURN(auto page, Create(model, std::move(positions)));
  KvBlock block{0, slots, {0, page->shape_.heads}};
  std::vector<Bf16> plain(pool.BlockBytes(block) / sizeof(Bf16));
  for (; block.layer < page->shape_.layers; ++block.layer) {
    RETURN_IF_ERROR(pool.Read(block, reinterpret_cast<std::byte*>(plain.data())));
    page->Encode(block.layer, plain);
  }
  return page;
}

absl::Status PageRows::Load(std::span<const int32_t> tokens, std::span<const int32_t> slots,
                            KvPool& pool) const {
  KvBlock block{0, slots, {0, shape_.heads}};
  std::vector<Bf16> plain(pool.BlockBytes(block) / sizeof(Bf16));
  for (; block.layer < shape_.layers; ++block.layer) {
    Decode(block.layer, tokens, plain);
    RETURN_IF_ERROR(pool.Write(block, reinterpret_cast<const std::byte*>(plain.data())));
  }
  return absl::OkStatus();
}

absl::StatusOr<PageRows::Handle> PageRows::MovedTo(std::vector<double> positions) const {
  ASSIGN_OR_RETURN(auto page, Create(model_, std::move(positions)));
  const int dim = shape_.head_dim;
  std::vector<int32_t> all(tokens());
  std::iota(all.begin(), all.end(), 0);
  std::vector<double> shifts(tokens());
  std::ranges::transform(page->positions_, positions_, shifts.begin(), std::minus());
  std::vector<Bf16> plain(kSides * tokens() * shape_.heads * dim);
  std::vector<float> turns;
  const std::vector<LayerSpec>& layers = model_.config().layers;
  for (int layer = 0; layer < shape_.layers; ++layer) {
    const Rope& rope = layers[layer].attention.rope;
    if (layer == 0 || rope != layers[layer - 1].attention.rope)
      turns = ShiftTable(rope, dim, shifts);
    Decode(layer, all, plain);
    for (int row = 0; row < tokens() * shape_.heads; ++row) {
      Bf16* key = &plain[row * dim];
      cpu::Math().rotate(key, &turns[row / shape_.heads * dim], dim, key);
    }
    page->Encode(layer, plain);
  }
  return page;
}

int PageRows::part_count() const { return 1 + (bytes() + kPagePartBytes - 1) / kPagePartBytes; }

std::string PageRows::Part(int index) const {
  if (index > 0) {
    const size_t first = (index - 1) * kPagePartBytes;
    return {reinterpret_cast<const char*>(data()) + first,
            std::min(kPagePartBytes, bytes() - first)};
  }
  const PageHeader header = PageHeaderOf(shape_, tokens(), id_);
  std::string part(reinterpret_cast<const char*>(&header), sizeof header);
  return part.append(reinterpret_cast<const char*>(positions_.data()), tokens() * sizeof(double));
}

absl::StatusOr<PageRows::Handle> PageRows::FromParts(const Model& model,
                                                     std::span<const std::string> parts) {
  PageHeader header{};
  if (parts.empty() || parts[0].size() < sizeof header) return DataLoss("a page has no header");
  std::memcpy(static_cast<void*>(&header), parts[0].data(), sizeof header);
  if (header != PageHeaderOf(model.config().kv(), header.tokens, header.id) || header.tokens < 1 ||
      header.tokens > kPageTokens ||
      parts[0].size() != sizeof header + header.tokens * sizeof(double)) {
    return DataLoss("a page has another format or shape than the model's");
  }
  std::vector<double> positions(header.tokens);
  std::memcpy(positions.data(), parts[0].data() + sizeof header, parts[0].size() - sizeof header);
  ASSIGN_OR_RETURN(auto page, Create(model, std::move(positions)));
  page->id_ = header.id;
  size_t filled = 0;
  for (const std::string& part : parts.subspan(1)) {
    if (part.size() > page->bytes() - filled) return DataLoss("a page is too long");
    std::memcpy(page->data() + filled, part.data(), part.size());
    filled += part.size();
  }
  if (filled < page->bytes()) return DataLoss("a page is cut short");
  return page;
}

}  // namespace memshift
