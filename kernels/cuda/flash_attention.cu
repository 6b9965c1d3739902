// FlashInfer's paged prefill kernel, with pages of one token, so that a slot map is a page table.
#include <flashinfer/attention/default_prefill_params.cuh>
#include <flashinfer/attention/prefill.cuh>

#include "kernels/cuda/launch.h"

namespace memshift::gpu {
namespace {

struct Params
    : flashinfer::BatchPrefillPagedParams<nv_bfloat16, nv_bfloat16, nv_bfloat16, int32_t> {
  AttentionJob job;
};

// The kernel takes a request's lengths from here and not from neighbouring offsets, so requests may
// overlap and stand in any order.
struct TileMask : flashinfer::AttentionVariantBase {
  uint32_t qo_len;
  uint32_t kv_len;
  uint32_t window_left;
  float sm_scale_log2;
  const int32_t* visible;
  int first_key;
  uint32_t window;

  __device__ TileMask(const Params& params, uint32_t request, uint8_t* /*shared_memory*/)
      : qo_len(params.job.requests.rows[request]),
        kv_len(params.job.requests.keys[request]),
        window_left(kv_len),
        sm_scale_log2(params.sm_scale * flashinfer::math::log2e),
        visible(params.job.op.visible + params.job.requests.first_row[request]),
        first_key(params.job.requests.first_key[request]),
        window(params.job.op.window > 0 ? params.job.op.window : INT32_MAX) {}

  // The kernel also asks about the queries that pad a block, and discards their results. A load
  // that is marked read-only is made once for all of a query's keys.
  __device__ __forceinline__ bool LogitsMask(const Params& /*params*/, uint32_t /*request*/,
                                             uint32_t query, uint32_t key, uint32_t /*query_head*/,
                                             uint32_t /*kv_head*/) const {
    // The distance to a later key wraps around.
    return __ldg(visible + min(query, qo_len - 1)) - first_key - 1 - key < window;
  }
};

template <uint32_t kQueries, uint32_t kHeadDim>
cudaError_t Dispatch(const Params& params, cudaStream_t stream) {
  return flashinfer::BatchPrefillWithPagedKVCacheDispatched<
      /*SAME_KV_STRIDES=*/true, kQueries, kHeadDim, kHeadDim, flashinfer::PosEncodingMode::kNone,
      /*USE_FP16_QK_REDUCTION=*/false, flashinfer::MaskMode::kCustom, /*USE_TOKEN_HEAD_SF=*/false,
      TileMask>(params, /*tmp_v=*/nullptr, /*tmp_s=*/nullptr, /*enable_pdl=*/false, stream);
}

template <uint32_t kHeadDim>
cudaError_t Dispatch(const Params& params, cudaStream_t stream) {
  return params.job.block_queries == kSmallBlockQueries
             ? Dispatch<kSmallBlockQueries, kHeadDim>(params, stream)
             : Dispatch<kHeadDim == kLargestHead ? kWideBlockQueries : kAttentionBlockQueries,
                        kHeadDim>(params, stream);
}

nv_bfloat16* Native(const Bf16* values) {
  return reinterpret_cast<nv_bfloat16*>(const_cast<Bf16*>(values));
}

}  // namespace

cudaError_t LaunchAttention(const AttentionJob& job, cudaStream_t stream) try {
  const AttendOp& op = job.op;
  const AttentionRequests& requests = job.requests;
  Params params;
  params.job = job;
  params.q = Native(op.qkv);
  params.q_indptr = requests.first_row;
  params.q_stride_n = op.shape.qkv_width();
  params.q_stride_h = op.shape.head_dim;
  params.num_qo_heads = op.shape.query_heads;
  params.group_size = flashinfer::uint_fastdiv(op.shape.group());
  params.sm_scale = 1 / std::sqrt(static_cast<float>(op.shape.head_dim));
  params.paged_kv = {static_cast<uint32_t>(op.shape.kv_heads),
                     /*page_size=*/1,
                     static_cast<uint32_t>(op.shape.head_dim),
                     static_cast<uint32_t>(job.request_count()),
                     flashinfer::QKVLayout::kNHD,
                     Native(op.pool.sides[kKey]),
                     Native(op.pool.sides[kValue]),
                     const_cast<int32_t*>(op.slots),
                     requests.first_slot,
                     /*last_page_len=*/nullptr};
  params.o = Native(job.splits > 1 ? job.partial_out : op.out);
  params.lse = job.Log2Sums();
  params.o_indptr = requests.first_out_row;
  params.padded_batch_size = job.request_count();
  params.request_indices = requests.own_index;
  params.qo_tile_indices = params.kv_tile_indices = requests.zeros;
  params.block_valid_mask = requests.has_keys;
  // The library's own splitting is off, but it still divides by this.
  params.kv_chunk_size_ptr = requests.rows;
  if (op.shape.head_dim == kLargestHead) return Dispatch<kLargestHead>(params, stream);
  return op.shape.head_dim == 64 ? Dispatch<64>(params, stream) : Dispatch<128>(params, stream);
} catch (const std::exception&) {
  return cudaErrorInvalidConfiguration;  // The GPU has too little shared memory.
}

}  // namespace memshift::gpu
