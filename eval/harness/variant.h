#pragma once

#include <optional>
#include <string>

#include "core/kv/codec.h"
#include "core/reuse/prefill.h"

namespace memshift {

// One way to reuse memories.
struct Variant {
  std::string name = "default";
  const Method* method = nullptr;   // Null is the server's default, with its guard.
  std::optional<double> ratio;      // Without a method, as --default-recompute.
  std::string context = "default";  // as LoadEncodingContext takes it
  Codec codec = kDefaultCodec;
  bool reordered = false;  // In place of reuse: a full prefill with the notes in reverse order.

  // As the corrector makes them, but for the choice of passages.
  PrefillOptions Options() const;
};

// "reordered", or a method's name and any of "@" and a ratio, a codec, "none" or "default" for the
// context, as in "cacheblend@none@0.2". What it leaves out is taken from `base`.
absl::StatusOr<Variant> ParseVariant(const std::string& name, Variant base);

}  // namespace memshift
