// A low-rank change of the query, key and value projections, which acts only while notes are
// encoded. It is trained to give a note the KV that it would have among other notes.
#pragma once

#include <filesystem>
#include <memory>

#include "core/model/weights/safetensors.h"

namespace memshift {

class EncodingAdapter {
 public:
  static absl::StatusOr<std::unique_ptr<EncodingAdapter>> Open(const std::filesystem::path& path);

  // Adds `up` times `down` to the projection of this name, whose `weight` is [outputs, inputs].
  absl::Status AddTo(const std::string& name, int inputs, std::vector<Bf16>& weight) const;
  absl::Status CheckModel(const std::string& fingerprint) const;

  const std::string& digest() const { return digest_; }  // of its file

 private:
  absl::Status OfAnotherModel() const;

  std::filesystem::path path_;
  Safetensors file_;
  int rank_ = 0;
  std::string digest_;
};

}  // namespace memshift
