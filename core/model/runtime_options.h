#pragma once

#include <string>

#include "kernels/backends.h"

namespace memshift {

struct RuntimeOptions {
  std::string model;  // A Hugging Face id, a folder or a GGUF file.
  BackendOptions backend;
  int max_context = 0;            // 0 keeps the model's own.
  bool random_weights = false;    // For timing a shape: the folder needs no weights.
  std::string encoding_adapter;   // A file, or empty.
  std::string quantize = "none";  // Or int8, or int4.
};

}  // namespace memshift
