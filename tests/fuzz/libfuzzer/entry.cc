#include <cstdint>
#include <cstdlib>

#include "tests/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const kName = std::getenv("MEMSHIFT_FUZZ_TARGET");
  memshift::FuzzTargets().at(kName != nullptr ? kName : "")({data, data + size});
  return 0;
}
