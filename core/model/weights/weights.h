#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/coded_weights.h"

namespace memshift {

// Some consecutive rows or columns.
struct IndexRange {
  std::vector<int32_t> Indices() const;

  int first;
  int count;
};

// A matrix on the host, as a checkpoint has it but unpacked. kernels/coded_weights.h says what the
// arrays mean. All are row-major, and those that the coding lacks are empty.
struct Weights {
  static Weights Plain(std::vector<Bf16> values, int columns);
  static Weights Zeros(const Coding& coding, int rows, int columns);

  Weights Rows(std::span<const int32_t> indices) const;
  // Fails if that would cut a group of codes.
  absl::StatusOr<Weights> Columns(IndexRange range) const;
  // The same matrix with the inputs reordered: input i is what input from[i] was.
  Weights WithInputsFrom(std::span<const int32_t> from) const;
  // Puts more rows below. Fails unless they are coded alike.
  absl::Status Append(Weights more);

  Weights Decoded() const;
  // 16 bytes, of all but the bias.
  std::string Hash() const;

  Coding coding;
  int rows = 0;
  int columns = 0;
  std::vector<Bf16> values;
  std::vector<uint8_t> codes;
  std::vector<float> scales;
  std::vector<float> minima;
  std::vector<int8_t> factors;
  std::vector<int8_t> shares;
  std::vector<Bf16> bias;
  std::vector<int32_t> order;
};

}  // namespace memshift
