#include "core/model/weights/quantization.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "core/model/weights/safetensors.h"
#include "core/text/tokenizer/config.h"

namespace memshift {
namespace {

int CeilingOf(int64_t count, int step) { return (count + step - 1) / step; }

absl::Status CheckCompressed(const nlohmann::json& config, Quantization& found) {
  const std::string format = config.value("format", "");
  if (format != "pack-quantized" && format != "float-quantized" && format != "int-quantized" &&
      format != "naive-quantized") {
    return Unimplemented("compressed-tensors' format \"{}\" is not supported", format);
  }
  const nlohmann::json& sparsity =
      OptionalField(OptionalField(config, "sparsity_config"), "format");
  if (!OptionalField(config, "transform_config").empty() ||
      (!sparsity.is_null() && sparsity != "dense")) {
    return Unimplemented("a transform_config or a sparse format is not supported");
  }
  for (const nlohmann::json& group : config.at("config_groups")) {
    const nlohmann::json& weights = OptionalField(group, "weights");
    if (const auto& bits = OptionalField(weights, "num_bits");
        !bits.is_null() && bits != 4 && bits != 8) {
      return Unimplemented("compressed-tensors of {} bits are not supported", bits.dump());
    }
    if (const auto& size = OptionalField(weights, "group_size"); !size.is_null())
      found.block_columns = size;
    if (const auto& block = OptionalField(weights, "block_structure"); !block.is_null()) {
      found.block_rows = block.at(0);
      found.block_columns = block.at(1);
    }
  }
  return absl::OkStatus();
}

// A matrix of 32-bit words, in which fields of some bits run along the rows or down the columns.
struct PackedWords {
  int Field(int row, int column) const {
    const int64_t first_bit = int64_t{runs_down ? row : column} * bits;
    const int64_t at = runs_down ? first_bit / 32 * width + column : row * width + first_bit / 32;
    uint64_t both = words[at];
    if (first_bit % 32 + bits > 32) both |= uint64_t{words[at + (runs_down ? width : 1)]} << 32;
    return both >> first_bit % 32 & ((1 << bits) - 1);
  }

  std::vector<uint32_t> words;
  int64_t width;
  int bits;
  bool runs_down;
};

// Reads the tensors of one projection.
class QuantizedReader {
 public:
  QuantizedReader(const Safetensors& file, const Quantization& quantization, std::string stem,
                  int rows, int columns)
      : file_(file),
        quantization_(quantization),
        stem_(std::move(stem)),
        rows_(rows),
        columns_(columns) {}

  absl::StatusOr<Weights> Read() {
    RETURN_IF_ERROR(Has("qweight")         ? ReadGptqOrAwq()
                    : Has("weight_packed") ? ReadPacked()
                                           : ReadBytes());
    return std::move(weights_);
  }

 private:
  bool Has(const char* name) const { return file_.Has(stem_ + name); }
  // 1 where the tensor has no such dimension.
  int64_t Size(const char* name, size_t dimension) const {
    const auto shape = Has(name) ? file_.Find(stem_ + name)->shape : std::vector<int64_t>();
    return dimension < shape.size() ? shape[dimension] : 1;
  }

  absl::StatusOr<PackedWords> ReadWords(const char* name, int bits, int rows, int columns,
                                        bool runs_down) const {
    (runs_down ? rows : columns) = CeilingOf(int64_t{runs_down ? rows : columns} * bits, 32);
    ASSIGN_OR_RETURN(auto words, file_.ReadRaw<uint32_t>(stem_ + name, int64_t{rows} * columns));
    return PackedWords{std::move(words), columns, bits, runs_down};
  }

  // How many rows or columns share each of `count` scales.
  static absl::StatusOr<int> BlockOf(int size, int64_t count, int configured) {
    if (configured > 0 && count > 1 && CeilingOf(size, configured) == count) return configured;
    if (count > 0 && size % count == 0) return size / count;
    return InvalidArgument("{} scales do not fit {} weights", count, size);
  }

  // `order` is the name of the tensor that may give each column's block.
  absl::Status Start(int64_t bits, bool is_float, int64_t blocks, const char* order) {
    if (bits < 2 || bits > 8 || bits == 7) return Unimplemented("{} bits are not supported", bits);
    ASSIGN_OR_RETURN(int block, BlockOf(columns_, blocks, quantization_.block_columns));
    if (blocks == 1) block = CeilingOf(block, kLeastGroup) * kLeastGroup;
    if (block % kLeastGroup != 0) return Unimplemented("groups of {} are not supported", block);
    weights_ = Weights::Zeros(
        {.bits = static_cast<int>(bits), .block = block, .is_float = is_float}, rows_, columns_);
    inputs_ = IndexRange{0, columns_}.Indices();
    if (!Has(order)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto block_of, file_.ReadRaw<uint32_t>(stem_ + order, columns_));
    std::ranges::stable_sort(inputs_, {}, [&](int32_t input) { return block_of[input]; });
    for (int k = 0; k < columns_; ++k) {
      if (block_of[inputs_[k]] != k / block)
        return Unimplemented("groups of unequal size are not supported");
    }
    if (!std::ranges::is_sorted(inputs_)) weights_.order = inputs_;
    return absl::OkStatus();
  }

  // code(row, input), scale(row, block), and the code that stands for 0: zero(row, block).
  template <typename Code, typename Scale, typename Zero>
  void Fill(const Code& code, const Scale& scale, const Zero& zero) {
    const int blocks = weights_.coding.Blocks(columns_);
    weights_.minima = weights_.scales;
    bool has_minima = false;
#pragma omp parallel for reduction(|| : has_minima)
    for (int64_t row = 0; row < rows_; ++row) {
      for (int k = 0; k < columns_; ++k) weights_.codes[row * columns_ + k] = code(row, inputs_[k]);
      for (int block = 0; block < blocks; ++block) {
        weights_.scales[row * blocks + block] = scale(row, block);
        weights_.minima[row * blocks + block] = scale(row, block) * (zero(row, block) - Middle());
        has_minima = has_minima || zero(row, block) != Middle();
      }
    }
    weights_.coding.middle = Middle();
    weights_.coding.has_minima = has_minima;
    if (!has_minima) weights_.minima.clear();
  }
  int Middle() const { return weights_.coding.is_float ? 0 : 1 << (weights_.coding.bits - 1); }

  // Both are stored transposed. AWQ packs 8 outputs in a word, the even ones first; GPTQ packs
  // inputs.
  absl::Status ReadGptqOrAwq() {
    const bool awq = quantization_.is_awq;
    const int64_t blocks = Size("scales", 0);
    RETURN_IF_ERROR(Start(awq ? 4 : Size("qweight", 0) * 32 / columns_, false, blocks, "g_idx"));
    if (awq && rows_ % 8 != 0) return InvalidArgument("AWQ needs a multiple of 8 outputs");
    const int bits = weights_.coding.bits;
    ASSIGN_OR_RETURN(const auto scales, file_.ReadFloats(stem_ + "scales", {blocks, rows_}));
    ASSIGN_OR_RETURN(const auto codes, ReadWords("qweight", bits, columns_, rows_, !awq));
    ASSIGN_OR_RETURN(const auto zeros, ReadWords("qzeros", bits, blocks, rows_, false));
    const auto field = [&](int row) { return awq ? row / 8 * 8 + row % 8 / 2 + row % 2 * 4 : row; };
    Fill([&](int row, int input) { return codes.Field(input, field(row)); },
         [&](int row, int64_t block) { return scales[block * rows_ + row]; },
         [&](int row, int block) {
           // It does not wrap around in vLLM's kernels, nor in most of AutoGPTQ's.
           return zeros.Field(block, field(row)) + quantization_.zero_shortfall;
         });
    return absl::OkStatus();
  }

  absl::Status ReadPacked() {
    const int64_t blocks = Size("weight_scale", 1);
    RETURN_IF_ERROR(Start(Size("weight_packed", 1) * 32 / columns_, false, blocks, "weight_g_idx"));
    const int bits = weights_.coding.bits;
    ASSIGN_OR_RETURN(const auto scales, file_.ReadFloats(stem_ + "weight_scale", {rows_, blocks}));
    ASSIGN_OR_RETURN(const auto codes, ReadWords("weight_packed", bits, rows_, columns_, false));
    PackedWords zeros{};
    if (Has("weight_zero_point")) {
      ASSIGN_OR_RETURN(zeros, ReadWords("weight_zero_point", bits, rows_, blocks, true));
    }
    Fill([&](int row, int input) { return codes.Field(row, input); },
         [&](int64_t row, int block) { return scales[row * blocks + block]; },
         [&](int row, int block) {
           return zeros.words.empty() ? Middle() : zeros.Field(row, block);
         });
    return absl::OkStatus();
  }

  // FP8 or int8, with a scale for the tensor, for each row or for each block.
  absl::Status ReadBytes() {
    const char* const name = Has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
    if (!Has(name)) return NotFound("it has no weight_scale");
    const bool is_float = file_.Find(stem_ + "weight")->type != "I8";
    const int64_t blocks = Size(name, 1);
    RETURN_IF_ERROR(Start(8, is_float, blocks, "weight_g_idx"));
    ASSIGN_OR_RETURN(const int step, BlockOf(rows_, Size(name, 0), quantization_.block_rows));
    ASSIGN_OR_RETURN(const auto scales,
                     file_.ReadFloats(stem_ + name, file_.Find(stem_ + name)->shape));
    if (scales.size() != Size(name, 0) * blocks)
      return InvalidArgument("{} has an odd shape", name);
    ASSIGN_OR_RETURN(const auto codes,
                     file_.ReadRaw<int8_t>(stem_ + "weight", int64_t{rows_} * columns_));
    std::vector<int8_t> zeros(scales.size());
    if (Has("weight_zero_point") && !is_float) {
      ASSIGN_OR_RETURN(zeros, file_.ReadRaw<int8_t>(stem_ + "weight_zero_point", zeros.size()));
    }
    Fill([&](int64_t row, int input) { return codes[row * columns_ + input] + Middle(); },
         [&](int row, int block) { return scales[row / step * blocks + block]; },
         [&](int row, int block) { return zeros[row / step * blocks + block] + Middle(); });
    return absl::OkStatus();
  }

  const Safetensors& file_;
  const Quantization& quantization_;
  const std::string stem_;  // with its dot
  const int rows_;
  const int columns_;
  Weights weights_;
  std::vector<int32_t> inputs_;  // of each column
};

std::string StemOf(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

}  // namespace

absl::StatusOr<Quantization> Quantization::Parse(const nlohmann::json& config) {
  const auto word = [&](const char* name, const char* otherwise) {
    return absl::AsciiStrToLower(config.value(name, otherwise));
  };
  const std::string method = word("quant_method", "");
  Quantization found{.is_awq = method == "awq"};
  if (method == "awq" || method == "gptq") {
    const std::string format =
        word(found.is_awq && config.contains("version") ? "version" : "checkpoint_format",
             found.is_awq ? "gemm" : "gptq");
    if (found.is_awq ? format != "gemm" || config.value("bits", 4) != 4
                     : format != "gptq" && format != "gptq_v2") {
      return Unimplemented("{} in the format \"{}\" of {} bits is not supported", method, format,
                           config.value("bits", 4));
    }
    found.zero_shortfall = format == "gptq" ? 1 : 0;
    found.block_columns = config.value("group_size", 0);
  } else if (method == "fp8" || method == "fbgemm_fp8") {
    if (const auto& block = OptionalField(config, "weight_block_size"); !block.is_null()) {
      found.block_rows = block.at(0);
      found.block_columns = block.at(1);
    }
  } else if (method == "compressed-tensors") {
    RETURN_IF_ERROR(CheckCompressed(config, found));
  } else if (method != "mxfp4") {
    return Unimplemented(
        "quantization by \"{}\" is not supported: use awq, gptq, fp8, mxfp4, compressed-tensors or "
        "a GGUF file",
        method);
  }
  return found;
}

bool HasQuantized(const Safetensors& file, const std::string& name) {
  if (const StoredTensor* tensor = file.Find(name))
    return tensor->type == "F8_E4M3" || tensor->type == "I8";
  return name.ends_with(".weight") &&
         (file.Find(StemOf(name) + "qweight") != nullptr || file.Find(name + "_packed") != nullptr);
}

absl::StatusOr<Weights> ReadQuantized(const Safetensors& file, const Quantization& quantization,
                                      const std::string& name, int rows, int columns) {
  auto weights = QuantizedReader(file, quantization, StemOf(name), rows, columns).Read();
  RETURN_IF_ERROR(Annotate(weights.status(), name));
  return weights;
}

absl::StatusOr<Weights> ReadMxfp4(const Safetensors& file, const std::string& name, int rows,
                                  int columns) {
  if (columns % kCodeUnit != 0) return InvalidArgument("{}: MXFP4 has blocks of 32", name);
  const int64_t count = int64_t{rows} * columns;
  ASSIGN_OR_RETURN(const auto pairs, file.ReadRaw<uint8_t>(name + "_blocks", count / 2));
  ASSIGN_OR_RETURN(const auto exponents,
                   file.ReadRaw<uint8_t>(name + "_scales", count / kCodeUnit));
  Weights weights =
      Weights::Zeros({.bits = 4, .block = kCodeUnit, .is_float = true}, rows, columns);
  for (int64_t i = 0; i < count; ++i) weights.codes[i] = pairs[i / 2] >> i % 2 * 4 & 15;
  std::ranges::transform(exponents, weights.scales.begin(),
                         [](int exponent) { return std::ldexp(1.0F, exponent - 127); });
  return weights;
}

}  // namespace memshift
