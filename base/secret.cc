#include "base/secret.h"

#include <openssl/rand.h>

#include <array>

#include "base/status.h"

namespace memshift {

std::string NewSecret() {
  std::array<uint64_t, 2> words{};
  MEMSHIFT_CHECK(RAND_bytes(reinterpret_cast<unsigned char*>(words.data()), sizeof words) == 1);
  return fmt::format("{:016x}{:016x}", words[0], words[1]);
}

}  // namespace memshift
