// The file in which llama-server saves and restores a slot's KV.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/config.h"
#include "kernels/bf16.h"

namespace memshift {

// What a server's flags decide about its slot files.
struct SlotFormat {
  // From a file that the server has saved. FAILED_PRECONDITION names what cannot be written.
  static absl::StatusOr<SlotFormat> Learn(std::string_view file, const ModelConfig& config);

  uint32_t version = 0;
  uint32_t streams = 1;
  bool has_two_caches = false;  // one of the full layers, and then one of the sliding ones
  bool transposed_values = false;
  int32_t types[2] = {};  // of the keys and the values, as ggml numbers them
};

// Writes one slot file from a KV stream.
class SlotWriter {
 public:
  SlotWriter(const std::filesystem::path& path, const SlotFormat& format, const ModelConfig& config,
             std::span<const TokenId> tokens);

  // Takes a stream's blocks in their order, and leaves out rows past the file's tokens.
  void Add(int layer, int first_token, std::span<const Bf16> keys_then_values);
  absl::Status Finish();

 private:
  // Where a layer's rows go.
  struct Place {
    size_t first_cell;
    size_t at[2];  // of its keys and its values
  };

  void StartCache(std::span<const int> layers, size_t first_cell);
  void WriteSide(const Place& place, int side);

  const std::filesystem::path path_;
  const SlotFormat format_;
  const KvShape shape_;
  const size_t width_ = static_cast<size_t>(shape_.heads) * shape_.head_dim;
  const bool interleaved_keys_;
  const size_t cells_;
  std::ofstream file_;
  std::vector<Place> places_ = std::vector<Place>(shape_.layers);
  std::vector<Bf16> rows_[2];  // of the current layer
};

}  // namespace memshift
