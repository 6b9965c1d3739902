#include "base/sha256.h"

#include <openssl/evp.h>

#include <cstdint>

#include "base/status.h"

namespace memshift {

FieldHasher::FieldHasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  MEMSHIFT_CHECK(EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

FieldHasher& FieldHasher::Add(std::string_view field) {
  const uint64_t size = field.size();
  EVP_DigestUpdate(context_.get(), &size, sizeof size);
  EVP_DigestUpdate(context_.get(), field.data(), field.size());
  return *this;
}

std::string FieldHasher::Finish() {
  std::string digest(32, '\0');
  EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return digest;
}

}  // namespace memshift
