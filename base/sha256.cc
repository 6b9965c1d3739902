#include "base/sha256.h"

#include <openssl/evp.h>

#include "absl/strings/escaping.h"
#include "base/status.h"

namespace memshift {

FieldHasher::FieldHasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  MEMSHIFT_CHECK(EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1);
}

FieldHasher& FieldHasher::Add(std::string_view field) {
  const uint64_t size = field.size();
  return AddRaw({reinterpret_cast<const char*>(&size), sizeof size}).AddRaw(field);
}

FieldHasher& FieldHasher::AddRaw(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string FieldHasher::Finish() {
  std::string digest(32, '\0');
  EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr);
  return digest;
}

std::string FieldHasher::FinishHex() { return absl::BytesToHexString(Finish()); }

}  // namespace memshift
