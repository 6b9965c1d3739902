#include "kernels/device.h"

#include <algorithm>

#include "base/status.h"
#include "fmt/ranges.h"

namespace memshift {

absl::Status BackendTraits::Check(const HeadShape& heads, std::initializer_list<int> widths) const {
  if (!head_dims.empty() && std::ranges::count(head_dims, heads.head_dim) == 0) {
    return Unimplemented("head_dim {} is not supported on {}: it takes {}", heads.head_dim, name,
                         fmt::join(head_dims, " or "));
  }
  if (heads.group() > most_group) {
    return Unimplemented("{} query heads per KV head are not supported on {}", heads.group(), name);
  }
  for (const int width : widths) {
    if (width % width_step != 0) {
      return Unimplemented("a width of {} is not supported on {}: it takes multiples of {}", width,
                           name, width_step);
    }
  }
  return absl::OkStatus();
}

}  // namespace memshift
