// Typed views of device memory, dense and row-major. They own nothing.
#pragma once

#include <concepts>
#include <cstddef>
#include <type_traits>

#include "kernels/bf16.h"

namespace memshift {

template <typename T>
struct MatrixView {
  MEMSHIFT_HOST_DEVICE T* Row(int64_t row) const { return data + row * columns; }
  MatrixView Rows(int first, int count) const { return {Row(first), count, columns}; }
  template <std::same_as<const T> Const>
  // NOLINTNEXTLINE(google-explicit-constructor)
  operator MatrixView<Const>() const {
    return {data, rows, columns};
  }

  T* data;
  int rows;
  int columns;
};

template <typename T>
auto BytesOf(MatrixView<T> view) {
  using Byte = std::conditional_t<std::is_const_v<T>, const std::byte, std::byte>;
  return MatrixView<Byte>{reinterpret_cast<Byte*>(view.data), view.rows,
                          view.columns * int{sizeof(T)}};
}

enum class DataType { kBf16, kFloat };

// For the operations that work in either type.
struct NumberView {
  // NOLINTBEGIN(google-explicit-constructor)
  NumberView(MatrixView<Bf16> view)
      : data(view.data), rows(view.rows), columns(view.columns), type(DataType::kBf16) {}
  NumberView(MatrixView<float> view)
      : data(view.data), rows(view.rows), columns(view.columns), type(DataType::kFloat) {}
  // NOLINTEND(google-explicit-constructor)

  size_t size() const { return static_cast<size_t>(rows) * columns; }

  void* data;
  int rows;
  int columns;
  DataType type;
};

}  // namespace memshift
