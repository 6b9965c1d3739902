#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <typeinfo>
#include <vector>

#include "absl/status/status.h"

namespace memshift::gpu {

// The launches of one Backend::Execute, in order, before any is made. Having them all lets a pass
// that repeats an earlier one be replayed as a graph.
struct Program {
  struct Step {
    int rank;
    std::function<absl::Status()> launch;
    bool is_mark = false;
  };

  // `launch(arguments)` must depend on nothing but its arguments and its rank.
  template <typename Arguments, typename Launcher>
  void Add(int rank, Arguments arguments, Launcher launch) {
    static_assert(std::is_trivially_copyable_v<Arguments>);
#if __has_builtin(__builtin_clear_padding)
    __builtin_clear_padding(&arguments);  // Stray padding would only cost a replay.
#endif
    const char* const kind = typeid(Arguments).name();
    signature.append(reinterpret_cast<const char*>(&kind), sizeof kind);
    signature.append(reinterpret_cast<const char*>(&arguments), sizeof arguments);
    steps.push_back({rank, [=] { return launch(arguments); }});
  }

  std::vector<Step> steps;
  std::string signature;  // Equal only for programs that launch the same.
  std::vector<int> marks;
  int most_rows = 0;  // of any product
};

}  // namespace memshift::gpu
