#include "core/model/weights/weights.h"

#include <xxhash.h>

#include <algorithm>
#include <numeric>

#include "base/status.h"

namespace memshift {
namespace {

// Calls visit(member) for each array that has a part for every row.
template <typename Visit>
void ForEachArray(const Visit& visit) {
  visit(&Weights::values);
  visit(&Weights::codes);
  visit(&Weights::scales);
  visit(&Weights::minima);
  visit(&Weights::factors);
  visit(&Weights::shares);
  visit(&Weights::bias);
}

// An element of `from` stands for `from_step` columns, and one of `to` for `to_step`.
template <typename T>
void CopyColumns(const std::vector<T>& from, int from_step, int first, int64_t rows, int to_step,
                 std::vector<T>& to) {
  const int64_t from_width = from.size() / rows;
  const int64_t to_width = to.size() / rows;
  for (int64_t row = 0; row < rows; ++row) {
    for (int i = 0; i < to_width; ++i)
      to[row * to_width + i] = from[row * from_width + (first + i * to_step) / from_step];
  }
}

}  // namespace

std::vector<int32_t> IndexRange::Indices() const {
  std::vector<int32_t> indices(count);
  std::iota(indices.begin(), indices.end(), first);
  return indices;
}

Weights Weights::Plain(std::vector<Bf16> values, int columns) {
  const int rows = values.size() / columns;
  return {.rows = rows, .columns = columns, .values = std::move(values)};
}

Weights Weights::Zeros(const Coding& coding, int rows, int columns) {
  const size_t count = rows;
  if (coding.plain()) return Plain(std::vector<Bf16>(count * columns), columns);
  Weights zeros{.coding = coding, .rows = rows, .columns = columns};
  zeros.codes.resize(count * columns);
  zeros.scales.resize(count * coding.Blocks(columns));
  zeros.factors.resize(count * coding.Groups(columns));
  if (coding.has_minima) {
    zeros.minima = zeros.scales;
    zeros.shares = zeros.factors;
  }
  return zeros;
}

Weights Weights::Rows(std::span<const int32_t> indices) const {
  Weights taken{.coding = coding,
                .rows = static_cast<int>(indices.size()),
                .columns = columns,
                .order = order};
  ForEachArray([&](auto member) {
    const auto& from = this->*member;
    auto& to = taken.*member;
    const size_t width = from.size() / rows;
    to.reserve(width * indices.size());
    for (const int32_t row : indices)
      to.insert(to.end(), from.begin() + row * width, from.begin() + (row + 1) * width);
  });
  return taken;
}

absl::StatusOr<Weights> Weights::Columns(IndexRange range) const {
  if (range.count == columns) return *this;
  Coding cut = coding;
  cut.block = coding.plain() ? 0 : std::gcd(coding.block, range.first);
  if (!order.empty() || cut.block % std::max(coding.group, kLeastGroup) != 0) {
    return InvalidArgument("its quantized columns cannot be split over ranks");
  }
  Weights taken = Zeros(cut, rows, range.count);
  CopyColumns(values, 1, range.first, rows, 1, taken.values);
  CopyColumns(codes, 1, range.first, rows, 1, taken.codes);
  CopyColumns(scales, coding.block, range.first, rows, cut.block, taken.scales);
  CopyColumns(minima, coding.block, range.first, rows, cut.block, taken.minima);
  CopyColumns(factors, coding.group, range.first, rows, cut.group, taken.factors);
  CopyColumns(shares, coding.group, range.first, rows, cut.group, taken.shares);
  taken.bias = bias;
  return taken;
}

absl::Status Weights::Append(Weights more) {
  if (rows == 0) {
    *this = std::move(more);
    return absl::OkStatus();
  }
  if (coding != more.coding || order != more.order) {
    return Unimplemented(
        "experts that are quantized in different ways or orders are not supported");
  }
  ForEachArray([&](auto member) {
    (this->*member).insert((this->*member).end(), (more.*member).begin(), (more.*member).end());
  });
  rows += more.rows;
  return absl::OkStatus();
}

Weights Weights::WithInputsFrom(std::span<const int32_t> from) const {
  MEMSHIFT_CHECK(order.empty());
  Weights moved = *this;
  if (std::ranges::is_sorted(from)) return moved;
  if (coding.plain()) {
    for (size_t i = 0; i < values.size(); ++i)
      moved.values[i] = values[i - i % columns + from[i % columns]];
  } else {
    moved.order.resize(columns);
    for (int input = 0; input < columns; ++input) moved.order[from[input]] = input;
  }
  return moved;
}

Weights Weights::Decoded() const {
  if (coding.plain()) return *this;
  Weights plain = Zeros({}, rows, columns);
  plain.bias = bias;
  for (int64_t row = 0; row < rows; ++row) {
    for (int k = 0; k < columns; ++k) {
      const auto step = [&](const std::vector<float>& large, const std::vector<int8_t>& small) {
        return large.empty()
                   ? 0
                   : large[row * coding.Blocks(columns) + k / coding.block] *
                         (small.empty() ? 1
                                        : small[row * coding.Groups(columns) + k / coding.group]);
      };
      plain.values[row * columns + (order.empty() ? k : order[k])] = ToBf16(
          step(scales, factors) * coding.Level(codes[row * columns + k]) - step(minima, shares));
    }
  }
  return plain;
}

std::string Weights::Hash() const {
  const auto hash = [](const auto& array) {
    const XXH128_hash_t sum = XXH3_128bits(array.data(), array.size() * sizeof array[0]);
    return std::string(reinterpret_cast<const char*>(&sum), sizeof sum);
  };
  if (coding.plain()) return hash(values);
  return hash(hash(codes) + hash(scales) + hash(minima) + hash(factors) + hash(shares) +
              hash(order) + fmt::format("{} {} {}", coding.bits, coding.middle, coding.is_float));
}

}  // namespace memshift
