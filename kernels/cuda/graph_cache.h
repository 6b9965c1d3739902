#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "kernels/cuda/handles.h"
#include "kernels/cuda/program.h"

namespace memshift::gpu {

// CUDA graphs of the programs that one GPU runs again and again, as it does in decode.
class GraphCache {
 public:
  // The graph of a program whose steps all launch on `stream`, without its marks. Null the first
  // time that a program is seen, since building a graph costs more than one run saves.
  cudaGraphExec_t Find(const Program& program, cudaStream_t stream);

 private:
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;

  static absl::StatusOr<Graph> Capture(const Program& program, cudaStream_t stream);

  std::unordered_set<size_t> seen_;
  std::unordered_map<std::string, Graph> graphs_;  // null for a program that cannot be captured
};

}  // namespace memshift::gpu
