#pragma once

#include <optional>
#include <string>

#include "core/kv/codec.h"
#include "core/reuse/method.h"

namespace memshift {

// One way to reuse memories.
struct Variant {
  std::string name = "default";
  const Method* method = nullptr;  // null leaves all to the server, even whether to repair
  std::optional<double> ratio;
  std::string context = "default";  // as LoadEncodingContext takes it
  Codec codec = kDefaultCodec;
};

// A method's name, and any of "@" and a ratio, a codec, "none" or "default" for the context, as in
// "cacheblend@none@0.2". What it leaves out is taken from `base`.
absl::StatusOr<Variant> ParseVariant(const std::string& name, Variant base);

}  // namespace memshift
