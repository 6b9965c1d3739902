// onednn_ceiling f32|bf16: prints the most GFLOP/s that oneDNN reaches in a matrix product, over
// a few shapes of a small model, with the weights packed and in cache.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <dnnl.hpp>
#include <iostream>

namespace {

using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

double Gigaflops(Type type, int64_t rows, int64_t inputs, int64_t outputs) {
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const dnnl::memory::desc in({rows, inputs}, type, Tag::ab);
  const dnnl::memory::desc weights({inputs, outputs}, type, Tag::any);
  const dnnl::memory::desc out({rows, outputs}, type, Tag::ab);
#if DNNL_VERSION_MAJOR >= 3
  const dnnl::matmul::primitive_desc description(engine, in, weights, out);
#else
  const dnnl::matmul::primitive_desc description(dnnl::matmul::desc(in, weights, out), engine);
#endif
  const auto filled = [&](const dnnl::memory::desc& layout) {
    dnnl::memory memory(layout, engine);
    std::memset(memory.get_data_handle(), 0x3c, layout.get_size());  // About 0.01 in either type.
    return memory;
  };
  const std::unordered_map<int, dnnl::memory> arguments{
      {DNNL_ARG_SRC, filled(in)},
      {DNNL_ARG_WEIGHTS, filled(description.weights_desc())},
      {DNNL_ARG_DST, filled(out)}};
  const dnnl::matmul product(description);
  product.execute(stream, arguments);
  const auto start = std::chrono::steady_clock::now();
  std::chrono::duration<double> took{};
  double products = 0;
  for (; took.count() < 0.2; ++products, took = std::chrono::steady_clock::now() - start) {
    product.execute(stream, arguments);
    stream.wait();
  }
  return 2e-9 * products * rows * inputs * outputs / took.count();
}

}  // namespace

int main(int argc, char** argv) try {
  const Type type = argc > 1 && std::strcmp(argv[1], "bf16") == 0 ? Type::bf16 : Type::f32;
  std::cout << std::max({Gigaflops(type, 256, 576, 3072), Gigaflops(type, 256, 2560, 960),
                         Gigaflops(type, 1024, 960, 5120)})
            << '\n';
} catch (const dnnl::error& error) {
  std::cerr << "oneDNN: " << error.what() << '\n';
  return 1;
}
