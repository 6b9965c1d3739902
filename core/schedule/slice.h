// Cuts a prefill into passes that together give what one would.
#pragma once

#include "core/model/sequence.h"

namespace memshift {

// Where the slice ends that begins at the computed token `first`. Slices are even, and within
// `budget` but for two stretches that stay whole: the reused chunks, whose correction is fitted to
// all of their probes, and the last rows, which give the results.
size_t SliceEnd(const Sequence& whole, size_t first, size_t budget);

// Only the last slice has logits and a watch.
Sequence Slice(const Sequence& whole, size_t first, size_t end);

}  // namespace memshift
