#include <dnnl.hpp>
#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/vector_math.h"

namespace memshift::cpu {
namespace {

using Type = dnnl::memory::data_type;
using Tag = dnnl::memory::format_tag;
using Description = dnnl::memory::desc;

// Longer inputs are multiplied in slices, which keeps them in cache and the row counts few.
constexpr int kSliceRows = 256;
// Each primitive holds generated code, so their number is bounded.
constexpr size_t kMostPrimitives = 256;

struct PackedMatrix : Matrix {
  size_t bytes() const override { return weights.get_desc().get_size(); }

  Buffer storage;
  dnnl::memory weights;
  std::vector<float> bias;
  int outputs = 0;
  int inputs = 0;
  DataType output_type = DataType::kBf16;
};

struct Product {
  dnnl::matmul primitive;
  dnnl::memory in;
  dnnl::memory out;
  dnnl::memory bias;
};

class OneDnnMultiplier final : public Multiplier {
 public:
  explicit OneDnnMultiplier(Device& memory) : memory_(memory) {
    dnnl::set_primitive_cache_capacity(0);
  }

  absl::StatusOr<std::unique_ptr<Matrix>> Pack(const MatrixSource& source) override try {
    auto matrix = std::make_unique<PackedMatrix>();
    matrix->outputs = source.outputs;
    matrix->inputs = source.inputs;
    matrix->output_type = source.output_type;
    if (source.bias != nullptr) {
      matrix->bias.resize(source.outputs);
      Math().widen(source.bias, source.outputs, matrix->bias.data());
    }
    const dnnl::memory::dims shape{source.inputs, source.outputs};
    const Description packed =
        Describe(*matrix, {shape, Type::bf16, Tag::any}, kSliceRows).weights_desc();
    ASSIGN_OR_RETURN(matrix->storage, memory_.Allocate(packed.get_size()));
    matrix->weights = dnnl::memory(packed, engine_, matrix->storage.get());
    dnnl::memory plain({shape, Type::bf16, Tag::ba}, engine_, const_cast<Bf16*>(source.weights));
    dnnl::reorder(plain, matrix->weights).execute(stream_, plain, matrix->weights);
    return matrix;
  } catch (const dnnl::error& error) {
    return Internal("oneDNN: {}", error.what());
  }

  absl::Status Multiply(const MatMulOp& op) override try {
    const auto& matrix = static_cast<const PackedMatrix&>(*op.matrix);
    MEMSHIFT_CHECK(op.in.columns == matrix.inputs && op.out.columns == matrix.outputs &&
                   op.out.type == matrix.output_type);
    const size_t out_row_bytes =
        matrix.outputs * (matrix.output_type == DataType::kBf16 ? sizeof(Bf16) : sizeof(float));
    for (int64_t row = 0; row < op.in.rows; row += kSliceRows) {
      MultiplySlice(matrix, op.in.Row(row), std::min<int>(kSliceRows, op.in.rows - row),
                    static_cast<std::byte*>(op.out.data) + row * out_row_bytes);
    }
    return absl::OkStatus();
  } catch (const dnnl::error& error) {
    return Internal("oneDNN: {}", error.what());
  }

 private:
  using Key = std::tuple<int, int, int, bool, DataType>;

  dnnl::matmul::primitive_desc Describe(const PackedMatrix& matrix, const Description& weights,
                                        int rows) const {
    const Description in({rows, matrix.inputs}, Type::bf16, Tag::ab);
    const Description out({rows, matrix.outputs},
                          matrix.output_type == DataType::kBf16 ? Type::bf16 : Type::f32, Tag::ab);
    const Description bias =
        matrix.bias.empty() ? Description() : Description({1, matrix.outputs}, Type::f32, Tag::ab);
#if DNNL_VERSION_MAJOR >= 3
    return {engine_, in, weights, bias, out};
#else
    return {dnnl::matmul::desc(in, weights, bias, out), engine_};
#endif
  }

  // A primitive whose row count is left open falls back to the reference kernel, hence one each.
  Product& ProductFor(const PackedMatrix& matrix, int rows) {
    const Key key{rows, matrix.outputs, matrix.inputs, matrix.bias.empty(), matrix.output_type};
    if (const auto found = products_.find(key); found != products_.end()) return found->second;
    if (products_.size() == kMostPrimitives) products_.clear();
    const auto description = Describe(matrix, matrix.weights.get_desc(), rows);
    return products_[key] = {dnnl::matmul(description),
                             {description.src_desc(), engine_, nullptr},
                             {description.dst_desc(), engine_, nullptr},
                             {description.bias_desc(), engine_, nullptr}};
  }

  void MultiplySlice(const PackedMatrix& matrix, const Bf16* in, int rows, void* out) {
    Product& product = ProductFor(matrix, rows);
    product.in.set_data_handle(const_cast<Bf16*>(in));
    product.out.set_data_handle(out);
    std::unordered_map<int, dnnl::memory> arguments{{DNNL_ARG_SRC, product.in},
                                                    {DNNL_ARG_WEIGHTS, matrix.weights},
                                                    {DNNL_ARG_DST, product.out}};
    if (!matrix.bias.empty()) {
      product.bias.set_data_handle(const_cast<float*>(matrix.bias.data()));
      arguments[DNNL_ARG_BIAS] = product.bias;
    }
    product.primitive.execute(stream_, arguments);
  }

  Device& memory_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Key, Product> products_;
};

bool Has(dnnl::cpu_isa instructions) {
  const auto wanted = static_cast<unsigned>(instructions);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

}  // namespace

bool HasBf16() { return Has(dnnl::cpu_isa::avx512_core_bf16); }

bool HasBf16Tiles() { return Has(dnnl::cpu_isa::avx512_core_amx); }

std::unique_ptr<Multiplier> MakeOneDnnMultiplier(Device& memory) {
  return std::make_unique<OneDnnMultiplier>(memory);
}

}  // namespace memshift::cpu
