// Quantized safetensors: AWQ, GPTQ, FP8, MXFP4, and those of compressed-tensors.
#pragma once

#include "core/model/weights/weights.h"
#include "nlohmann/json_fwd.hpp"

namespace memshift {

class Safetensors;

// What a checkpoint's tensors do not tell.
struct Quantization {
  // From config.json's quantization_config. A field of the wrong type throws.
  static absl::StatusOr<Quantization> Parse(const nlohmann::json& config);

  bool is_awq = false;     // It has GPTQ's names, and another packing.
  int zero_shortfall = 0;  // GPTQ's first format stores each zero less 1.
  int block_rows = 0;      // that share a scale, or 0 if unknown
  int block_columns = 0;
  bool has_k_quants = false;  // of a GGUF file
};

// Whether the file has `name`, which ends in ".weight", in a quantized form.
bool HasQuantized(const Safetensors& file, const std::string& name);
absl::StatusOr<Weights> ReadQuantized(const Safetensors& file, const Quantization& quantization,
                                      const std::string& name, int rows, int columns);

// gpt-oss's experts, whose tensors are `name` with "_blocks" and "_scales".
absl::StatusOr<Weights> ReadMxfp4(const Safetensors& file, const std::string& name, int rows,
                                  int columns);

}  // namespace memshift
