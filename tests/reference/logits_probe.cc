// logits_probe MODEL < token ids > the float32 logits of every position
#include <iostream>
#include <iterator>

#include "kernels/backends.h"
#include "tests/support/random_model.h"

int main(int /*argc*/, char** argv) try {
  using memshift::Must;
  const auto backend = Must(memshift::OpenBackend({}));
  const auto model = Must(memshift::Model::Load(*backend, Must(memshift::ReadModelConfig(argv[1])),
                                                *Must(memshift::OpenSafetensors(argv[1])), ""));
  const auto logits = AllLogits(*model, {std::istream_iterator<memshift::TokenId>(std::cin), {}});
  std::cout.write(reinterpret_cast<const char*>(logits.data()), logits.size() * sizeof(float));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
