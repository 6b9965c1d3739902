// The fields that keys and stored values are made of. Integers are big-endian, so that keys sort
// by them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"

namespace memshift {

template <typename T>
void AppendInteger(std::string& bytes, T value) {
  for (int shift = 8 * (sizeof(T) - 1); shift >= 0; shift -= 8) {
    bytes.push_back(static_cast<char>(value >> shift));
  }
}

inline void AppendSized(std::string& bytes, std::string_view field) {
  MEMSHIFT_CHECK(field.size() <= UINT16_MAX);
  AppendInteger<uint16_t>(bytes, field.size());
  bytes.append(field);
}

// Reads fields in order. Past the end it gives zeros and empty strings, and ok() turns false.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  template <typename T>
  T Integer() {
    uint64_t value = 0;
    for (const char byte : Take(sizeof(T))) value = value << 8 | static_cast<uint8_t>(byte);
    return static_cast<T>(value);
  }

  std::string_view Sized() { return Take(Integer<uint16_t>()); }

  std::string_view rest() const { return rest_; }
  bool ok() const { return ok_; }

 private:
  std::string_view Take(size_t size) {
    ok_ = ok_ && size <= rest_.size();
    const std::string_view field = ok_ ? rest_.substr(0, size) : std::string_view();
    rest_ = ok_ ? rest_.substr(size) : std::string_view();
    return field;
  }

  std::string_view rest_;
  bool ok_ = true;
};

// Versions start at 1, so 0 is damage.
inline absl::Status CheckVersion(const std::string& what, int found, int supported) {
  if (found < 1) return DataLoss("{} is damaged", what);
  if (found <= supported) return absl::OkStatus();
  return FailedPrecondition("{} has format {}, but this memshift reads up to {}; upgrade memshift",
                            what, found, supported);
}

}  // namespace memshift
