#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace memshift {

// SHA-256 over a list of fields. Each is length-prefixed, so ("ab", "c") differs from ("a", "bc").
class FieldHasher {
 public:
  FieldHasher();

  FieldHasher& Add(std::string_view field);
  FieldHasher& AddRaw(std::string_view bytes);  // with no length, for a standard digest

  template <typename T>
  FieldHasher& AddArray(std::span<const T> values) {
    return Add({reinterpret_cast<const char*>(values.data()), values.size_bytes()});
  }

  // The 32 bytes, raw or in hexadecimal. Call once.
  std::string Finish();
  std::string FinishHex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace memshift
