// FlashInfer's Hopper kernel, with pages of one token. It takes no mask, but lets a variant change
// each score, and the variant here hides the keys that a query does not see.
#include <cuda_runtime.h>

#include <flashinfer/attention/hopper/prefill_sm90.cuh>
#include <flashinfer/attention/hopper/variants.cuh>

#include "kernels/cuda/launch.h"

namespace memshift::gpu {
namespace {

using Element = cutlass::bfloat16_t;

constexpr int kKeysPerStep = 96;  // the library's own choice for pages
constexpr int kStages = 2;

struct MaskParams {
  float sm_scale;
  const int32_t* visible;
};

// In the layout of a warp group's sums, a thread holds two rows that are 8 apart.
struct Mask : flashinfer::StandardAttention {
  int upper_keys;
  int lower_keys;

  template <typename Params, typename Work>
  __device__ Mask(const Params& params, const Work& work) : StandardAttention(params, work) {
    const int thread = threadIdx.x - cutlass::NumThreadsPerWarpGroup;  // The first group loads.
    const int row = thread / 32 * 16 + thread % 32 / 4;
    const int32_t* visible = params.additional_params.visible + cute::get<3>(work);
    const int last = cute::get<5>(work) - 1;
    upper_keys = visible[min(row, last)];
    lower_keys = visible[min(row + 8, last)];
  }

  template <typename Params>
  __device__ __forceinline__ float LogitsTransform(const Params& /*params*/, float score,
                                                   int /*request*/, int row, int key,
                                                   int /*query_head*/, int /*kv_head*/) const {
    return key < ((row & 8) == 0 ? upper_keys : lower_keys) ? score : -INFINITY;
  }
};

// Deals out each head of each tile, the later tiles first, since they see more keys. The blocks
// take their turns forwards and then backwards, which evens out their sums.
struct Scheduler {
  using Params = AttendOp;

  struct WorkTileInfo {
    int round;

    __device__ int index() const {
      return round * gridDim.x + (round % 2 == 0 ? blockIdx.x : gridDim.x - 1 - blockIdx.x);
    }
    __device__ bool is_valid(const AttendOp& op) const {
      return index() < op.tile_count * op.shape.query_heads;
    }
    __device__ auto get_block_coord(const AttendOp& op) const {
      const AttentionTile tile = op.tiles[op.tile_count - 1 - index() / op.shape.query_heads];
      const int head = index() % op.shape.query_heads;
      const int keys = op.visible[tile.first_row + tile.rows - 1];
      return cute::make_tuple(0, head, head / op.shape.group(), tile.first_row, tile.first_slot,
                              tile.rows, keys, 0);
    }
  };

  __device__ WorkTileInfo get_initial_work(const AttendOp&) const { return {0}; }
  template <bool kIsProducer>
  __device__ WorkTileInfo get_next_work(const AttendOp&, const WorkTileInfo& work) const {
    return {work.round + 1};
  }
  __device__ void init_consumer() const {}
  __device__ void prefetch_next_work(const AttendOp&, WorkTileInfo&) const {}
  __device__ void broadcast_next_work(WorkTileInfo&) const {}
};

template <int kHeadDim>
cudaError_t Attend(AttendOp op, int blocks, cudaStream_t stream) {
  using flashinfer::get_gmem_layout;
  using Traits = flashinfer::AttentionKernelTraits</*USE_TMA_LOAD_KV=*/false, kHeadDim, kHeadDim,
                                                   kAttentionTileRows, kKeysPerStep, kStages,
                                                   Element, Element, Element, int32_t, Mask>;
  using Loop = flashinfer::SparseCollectiveMainloop<MaskParams, Traits, /*CAUSAL=*/false>;
  using Epilogue = flashinfer::CollectiveEpilogue<Traits>;

  const HeadShape& shape = op.shape;
  const auto pool = get_gmem_layout(0, shape.kv_heads, kHeadDim, shape.kv_width(), kHeadDim);
  auto loop = Loop::to_underlying_arguments(
      {reinterpret_cast<const Element*>(op.qkv),
       get_gmem_layout(op.rows, shape.query_heads, kHeadDim, shape.qkv_width(), kHeadDim),
       reinterpret_cast<const Element*>(op.pool.sides[kKey]), pool,
       reinterpret_cast<const Element*>(op.pool.sides[kValue]), pool, op.slots,
       /*window_left=*/-1, shape.kv_width(), shape.kv_width(), /*page_size=*/1,
       MaskParams{1 / std::sqrt(static_cast<float>(kHeadDim)), op.visible}});
  auto epilogue = Epilogue::to_underlying_arguments(
      {reinterpret_cast<Element*>(op.out),
       get_gmem_layout(op.rows, shape.query_heads, kHeadDim, shape.query_width(), kHeadDim),
       /*lse_ptr=*/nullptr, flashinfer::get_lse_gmem_layout(op.rows, shape.query_heads)});

  const auto kernel =
      flashinfer::PrefillWithKVCacheKernel<Loop, Epilogue, Traits, /*LEFT_SLIDING_WINDOW=*/false,
                                           /*CAUSAL=*/false, Scheduler>;
  constexpr int kSharedBytes = sizeof(typename Traits::SharedStorage);
  if (const cudaError_t error =
          cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes)) {
    return error;
  }
  void* arguments[] = {&loop, &epilogue, &op};
  return cudaLaunchKernel(kernel, dim3(blocks), dim3(Traits::NUM_WARPS * 32), arguments,
                          kSharedBytes, stream);
}

}  // namespace

cudaError_t LaunchHopperAttention(const AttendOp& op, int blocks, cudaStream_t stream) {
  return op.shape.head_dim == 64 ? Attend<64>(op, blocks, stream) : Attend<128>(op, blocks, stream);
}

}  // namespace memshift::gpu
