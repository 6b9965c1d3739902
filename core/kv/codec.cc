#include "core/kv/codec.h"

#include <algorithm>

#include "base/status.h"
#include "fmt/ranges.h"

namespace memshift {

const std::vector<std::string>& CodecNames() {
  static const std::vector<std::string> names{"bf16", "int8", "int4", "int2"};
  return names;
}

const std::string& CodecName(Codec codec) { return CodecNames()[static_cast<int>(codec)]; }

absl::StatusOr<Codec> FindCodec(const std::string& name) {
  const auto& names = CodecNames();
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return static_cast<Codec>(found - names.begin());
  return InvalidArgument("unknown codec \"{:.64}\": use one of {}", name, fmt::join(names, ", "));
}

}  // namespace memshift
