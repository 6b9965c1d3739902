#pragma once

#include <string_view>

#include "absl/status/statusor.h"

namespace memshift {

// The tensors of a layer's norms. A null one is not there.
struct NormNames {
  const char* attention_input = "input_layernorm";
  const char* attention_output = nullptr;
  const char* feed_forward_input = "post_attention_layernorm";
  const char* feed_forward_output = nullptr;
};

// What RMSNorm the queries and keys get before RoPE.
enum class HeadNorm { kNone, kEachHead, kAllHeads };

// How one model_type of transformers differs from Llama.
struct Family {
  std::string_view name;
  std::string_view gguf_name;
  // Its config.json's defaults. Of the fields that not all families have, it reads only these.
  const char* fields = "{}";
  NormNames norms{};
  HeadNorm head_norm = HeadNorm::kNone;
  bool always_qkv_bias = false;
  bool never_output_bias = false;
  bool norms_add_one = false;      // to their weights
  bool scales_embeddings = false;  // by sqrt(width)
  bool gates_attention = false;    // Each head's queries have a gate's rows behind them.
  bool turns_neighbours = false;   // RoPE pairs dimensions 2i and 2i + 1, and not the two halves.
  bool gguf_turns_neighbours = false;  // GGUF reorders its queries and keys so.
  bool is_gpt_oss = false;             // It has sinks, and experts of their own kind.
};

// UNIMPLEMENTED lists the names that there are.
absl::StatusOr<const Family*> FindFamily(std::string_view name,
                                         std::string_view Family::* kind = &Family::name);

const Family& LlamaFamily();

}  // namespace memshift
