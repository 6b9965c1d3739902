// The formats in which GGUF files hold their tensors.
#pragma once

#include <ggml.h>

#include "core/model/weights/weights.h"

namespace memshift {

// UNIMPLEMENTED names a type that ReadGgmlBlocks does not take.
absl::Status CheckGgmlType(ggml_type type);

// `bytes` holds whole rows. Float types are rounded to bf16.
Weights ReadGgmlBlocks(ggml_type type, std::span<const std::byte> bytes, int columns);

// Plain weights as ggml's own quantizer codes them. `columns` is a multiple of the type's block.
Weights QuantizeAs(ggml_type type, const Weights& plain);

}  // namespace memshift
