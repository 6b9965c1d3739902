#pragma once

#include <algorithm>
#include <cstddef>

#include "base/status.h"
#include "kernels/page_ops.h"

namespace memshift {

// The KV heads [first, first + count).
struct HeadRange {
  int first = 0;
  int count = 0;

  int end() const { return first + count; }
  HeadRange Overlap(HeadRange other) const {
    const int start = std::max(first, other.first);
    return {start, std::max(0, std::min(end(), other.end()) - start)};
  }
  friend bool operator==(HeadRange, HeadRange) = default;
};

// The size of a whole model's KV, however many devices share it.
struct KvShape {
  int layers = 0;
  int heads = 0;
  int head_dim = 0;

  size_t head_bytes() const { return sizeof(Bf16) * head_dim; }
  size_t token_bytes() const { return head_bytes() * heads * kSides * layers; }
  size_t page_bytes() const { return PageBlock::Bytes(head_dim) * heads * layers; }

  absl::Status CheckSplit(int ranks) const {
    if (ranks > 0 && (heads % ranks == 0 || ranks % heads == 0)) return absl::OkStatus();
    return InvalidArgument("{} KV heads cannot be split evenly over {} ranks", heads, ranks);
  }
  // Where ranks outnumber heads, neighbouring ranks hold copies of one head.
  HeadRange HeadsOf(int rank, int ranks) const {
    return {static_cast<int>(int64_t{rank} * heads / ranks), std::max(1, heads / ranks)};
  }
  int Copies(int ranks) const { return std::max(1, ranks / heads); }

  friend bool operator==(const KvShape&, const KvShape&) = default;
};

}  // namespace memshift
