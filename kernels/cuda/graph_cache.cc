#include "kernels/cuda/graph_cache.h"

namespace memshift::gpu {
namespace {

constexpr size_t kMostSeen = 1024;
constexpr size_t kMostGraphs = 128;

}  // namespace

cudaGraphExec_t GraphCache::Find(const Program& program, cudaStream_t stream) {
  if (const auto found = graphs_.find(program.signature); found != graphs_.end()) {
    return found->second.get();
  }
  if (seen_.size() == kMostSeen) seen_.clear();
  if (seen_.insert(std::hash<std::string>()(program.signature)).second) return nullptr;
  if (graphs_.size() == kMostGraphs) graphs_.clear();
  Graph& graph = graphs_[program.signature];
  // Whatever went wrong, the caller's plain launches either work or report it.
  if (auto captured = Capture(program, stream); captured.ok()) graph = *std::move(captured);
  return graph.get();
}

absl::StatusOr<GraphCache::Graph> GraphCache::Capture(const Program& program, cudaStream_t stream) {
  // Other threads go on allocating and copying meanwhile.
  RETURN_IF_FAILED(cudaStreamBeginCapture, stream, cudaStreamCaptureModeThreadLocal);
  absl::Status status;
  for (const Program::Step& step : program.steps) {
    if (status.ok() && !step.is_mark) status = step.launch();
  }
  cudaGraph_t outline = nullptr;
  RETURN_IF_FAILED(cudaStreamEndCapture, stream, &outline);
  const Owned<cudaGraph_t, cudaGraphDestroy> owner(outline);
  RETURN_IF_ERROR(status);
  cudaGraphExec_t graph = nullptr;
  RETURN_IF_FAILED(cudaGraphInstantiate, &graph, outline, 0);
  return Graph(graph);
}

}  // namespace memshift::gpu
