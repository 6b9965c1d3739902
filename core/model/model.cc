#include "core/model/model.h"

#include <algorithm>

namespace memshift {

absl::Status Model::Check(const Backend& backend, const ModelConfig& config) {
  const HeadShape& heads = config.heads;
  const int ranks = backend.ranks();
  int narrowest = config.vocabulary;
  for (const auto& [attention, feed_forward] : config.layers) {
    RETURN_IF_ERROR(backend.traits().Check(
        heads, {config.width, feed_forward.width, feed_forward.shared_width}));
    narrowest = std::min(narrowest, feed_forward.width);
    if (feed_forward.shared_width > 0) narrowest = std::min(narrowest, feed_forward.shared_width);
    if (attention.head_norm == HeadNorm::kAllHeads && ranks > 1) {
      return Unimplemented("{} normalizes all heads together, and cannot be split over ranks",
                           config.family->name);
    }
  }
  if (config.is_hybrid() && ranks > heads.kv_heads) {
    return Unimplemented("a hybrid with {} KV heads cannot be split over {} ranks", heads.kv_heads,
                         ranks);
  }
  RETURN_IF_ERROR(config.kv().CheckSplit(ranks));
  if (heads.query_heads % ranks == 0 && narrowest >= 8 * ranks) return absl::OkStatus();
  return InvalidArgument("a model with {} query heads cannot be split evenly over {} ranks",
                         heads.query_heads, ranks);
}

absl::StatusOr<std::vector<float>> Model::ReadEmbeddings(std::span<const TokenId> tokens) const {
  CodedMatrix table = shards_[0].embeddings.view;
  const bool copies = backend_.traits().has_own_memory;
  std::vector<std::byte> copy;
  if (copies) {
    MEMSHIFT_CHECK(table.width == 1);
    const size_t bytes = table.layout.bytes;
    copy.resize(tokens.size() * bytes);
    RETURN_IF_ERROR(backend_.device(0).ReadRows(
        {const_cast<std::byte*>(table.data), bytes, tokens, copy.data(), bytes, bytes}));
    table.data = copy.data();
  }
  std::vector<float> rows(tokens.size() * table.inputs);
  for (size_t row = 0; row < tokens.size(); ++row) {
    for (int k = 0; k < table.inputs; k += 8)
      table.Decode(0, copies ? row : tokens[row], k, &rows[row * table.inputs + k]);
  }
  return rows;
}

}  // namespace memshift
