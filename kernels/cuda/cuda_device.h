#pragma once

#include <memory>

#include "kernels/cuda/launch.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/program.h"

namespace memshift::gpu {

// One GPU, whose number is its rank. Operations are added to its back end's program.
class CudaDevice final : public Device {
 public:
  static absl::StatusOr<std::unique_ptr<CudaDevice>> Open(int gpu, Program& program);

  GpuMemory& memory() { return *memory_; }
  cudaStream_t stream() const { return stream_.get(); }

  absl::StatusOr<Buffer> Allocate(size_t bytes) override { return memory_->Allocate(bytes); }
  absl::Status Copy(void* to, const void* from, size_t bytes) override {
    return memory_->Copy(to, from, bytes);
  }
  absl::Status ReadRows(const RowTransfer& rows) override { return memory_->MoveRows(rows, false); }
  absl::Status WriteRows(const RowTransfer& rows) override { return memory_->MoveRows(rows, true); }
  absl::Status Quantize(const QuantizeOp& op) override { return memory_->Quantize(op); }
  absl::StatusOr<SharedBuffer> AllocateShared(size_t bytes) override {
    return memory_->AllocateShared(bytes);
  }
  absl::StatusOr<Buffer> OpenShared(const std::string& handle) override {
    return memory_->OpenShared(handle);
  }

  absl::StatusOr<std::unique_ptr<Matrix>> MakeMatrix(const MatrixSource& source) override;
  int AttentionTileRows(const HeadShape& /*shape*/) const override { return kAttentionTileRows; }

  void Run(const MatMulOp& op) override;
  void Run(const AttendOp& op) override;
  void Run(const GatherOp& op) override;
  void Run(const AttentionMassOp& op) override;
  void Run(const CenterOp& op) override;
  void Run(const SolveOp& op) override;
  void Run(const EmbedOp& op) override { Queue(Embed{op}); }
  void Run(const AddNormOp& op) override { Queue(AddNorm{op}); }
  void Run(const NormalizeHeadsOp& op) override { Queue(NormalizeHeads{op}); }
  void Run(const RotateAndStoreOp& op) override { Queue(RotateAndStore{op}); }
  void Run(const ActivateOp& op) override { Queue(Activate{op}); }
  void Run(const NormalizeOp& op) override { Queue(Normalize{op}); }
  void Run(const CodedProductOp& op) override;
  void Run(const RouteOp& op) override;
  void Run(const CombineOp& op) override { Queue(Combine{op}); }
  void Run(const RecurOp& op) override;
  void Run(const GateOp& op) override { Queue(Gate{op}); }
  void Run(const EncodeChunksOp& op) override { Queue(EncodeChunks{op}); }
  void Run(const MeanResidualsOp& op) override { Queue(MeanResiduals{op}); }
  void Run(const LoadChunksOp& op) override;
  void Run(const DivergenceOp& op) override { Queue(Divergence{op}); }
  void Run(const RankTokensOp& op) override { Queue(RankTokens{op}); }
  void Run(const SimilarityOp& op) override { QueueTiled(Similarity{op}); }
  void Run(const SampleResidualsOp& op) override { Queue(SampleResiduals{op}); }
  void Run(const MeanQueriesOp& op) override { Queue(MeanQueries{op}); }
  void Run(const SumKeysOp& op) override { Queue(SumKeys{op}); }
  void Run(const SaveRowsOp& op) override { Queue(SaveRows{op}); }
  void Run(const ExpandRowsOp& op) override { Queue(ExpandRows{op}); }
  void Run(const ScanPagesOp& op) override;
  void Run(const DrawOp& op) override;

 private:
  CudaDevice(int gpu, Program& program) : gpu_(gpu), program_(program) {}

  absl::Status AllocateAttention();
  AttentionJob ShapeAttention(const AttendOp& op, int most_rows) const;
  // How many heads' partial results there is room for.
  int partial_queries() const { return 4 * processors_ * kAttentionBlockQueries; }

  template <typename Body>
  void Queue(const Body& body) {
    if (body.extent().rows == 0) return;
    program_.Add(gpu_, body, [this](const Body& queued) {
      return ToStatus(Launch(queued, stream()), typeid(Body).name());
    });
  }

  template <typename Body>
  void QueueTiled(const Body& body) {
    program_.Add(gpu_, body, [this](const Body& queued) {
      return ToStatus(LaunchTiled(queued, stream()), typeid(Body).name());
    });
  }

  const int gpu_;
  Program& program_;
  Stream stream_;
  std::unique_ptr<GpuMemory> memory_;
  std::unique_ptr<Multiplier> multiplier_;
  int processors_ = 0;
  bool is_hopper_ = false;
  std::vector<Buffer> attention_buffers_;
  AttentionJob attention_{};  // with only its buffers set
};

}  // namespace memshift::gpu
