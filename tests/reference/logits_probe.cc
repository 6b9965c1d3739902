// logits_probe MODEL [BITS] < token ids > the float32 logits of every position
#include <iostream>
#include <iterator>

#include "core/model/model_text.h"
#include "kernels/backends.h"
#include "tests/support/random_model.h"

int main(int argc, char** argv) try {
  using memshift::Must;
  const auto backend = Must(memshift::OpenBackend({}));
  const auto config = Must(memshift::ReadModelConfig(argv[1]));
  const auto model =
      Must(memshift::Model::Load(*backend, config, *Must(OpenCheckpoint(argv[1], config)), "",
                                 {.quantize_bits = argc > 2 ? std::stoi(argv[2]) : 0}));
  const auto logits = AllLogits(*model, {std::istream_iterator<memshift::TokenId>(std::cin), {}});
  std::cout.write(reinterpret_cast<const char*>(logits.data()), logits.size() * sizeof(float));
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
