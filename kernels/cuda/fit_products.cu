// The regression's two large products. A block takes kTokens consecutive tokens, and makes one pass
// for each group that they belong to, which is seldom more than one.
#include <cuda_runtime.h>
#include <mma.h>

#include "kernels/cuda/launch.h"

namespace memshift::gpu {
namespace {

namespace wmma = nvcuda::wmma;

constexpr int kThreads = 256;
constexpr int kTokens = 64;
constexpr int kEdge = 16;    // of a tensor core's matrices
constexpr int kPadding = 8;  // of a row in shared memory, so that rows start in different banks

// The groups of a block's tokens.
struct GroupRange {
  int first;
  int last;
};

// `groups` gets each token's group, or -1.
__device__ GroupRange FindGroups(const ChunkBatch& batch, const FitBatch& fit, int* groups) {
  if (threadIdx.x < kTokens) {
    const int token = blockIdx.x * kTokens + threadIdx.x;
    groups[threadIdx.x] = token < batch.tokens ? fit.token_groups[token] : -1;
  }
  __syncthreads();
  static_assert(kTokens == 2 * 32);
  const int low = groups[threadIdx.x % 32];
  const int high = groups[threadIdx.x % 32 + 32];
  // As unsigned, -1 is never the least.
  const unsigned first = __reduce_min_sync(~0U, min(unsigned(low), unsigned(high)));
  return {static_cast<int>(min(first, unsigned{INT32_MAX})),
          __reduce_max_sync(~0U, max(low, high))};
}

// blockIdx.y is one head of one side. Each coefficient is split into two bf16 values, whose sum
// keeps 16 of its bits.
template <int kDim>
__global__ __launch_bounds__(kThreads) void LoadKernel(const __grid_constant__ LoadChunks op) {
  constexpr int kSlice = 64;  // samples at a time
  constexpr int kOwnTiles = kDim / kEdge / 2;
  struct Factors {
    Bf16 coefficients[2][kTokens][kSlice + kPadding];
    Bf16 residuals[kSlice][kDim + kPadding];
  };
  __shared__ alignas(32) union {
    Factors in;
    float out[kTokens][kDim + kPadding];
  } tile;
  __shared__ int groups[kTokens];

  const int heads = op.batch.shape.kv_heads;
  const int64_t first_token = blockIdx.x * kTokens;
  const int warp_row = threadIdx.x / 32 / 2 * kEdge;
  const int warp_column = threadIdx.x / 32 % 2 * (kDim / 2);
  const auto native = [](const Bf16& value) {
    return reinterpret_cast<const nv_bfloat16*>(&value);
  };
  wmma::fragment<wmma::accumulator, kEdge, kEdge, kEdge, float> sums[kOwnTiles];
  for (auto& sum : sums) wmma::fill_fragment(sum, 0.0F);

  const GroupRange range = FindGroups(op.batch, op.fit, groups);
  for (int index = range.first; index <= range.last; ++index) {
    const FitGroup& group = op.fit.groups[index];
    const int samples = group.samples;
    for (int first = 0; first < samples; first += kSlice) {
#pragma unroll
      for (int step = 0; step < kTokens * kSlice / kPack; step += kThreads) {
        const int token = (step + threadIdx.x) / (kSlice / kPack);
        const int sample = (step + threadIdx.x) % (kSlice / kPack) * kPack;
        Floats values{};
        if (groups[token] == index) {
          values =
              Load(op.fit.coefficients + (first_token + token) * kMostSamples + first + sample);
        }
        Floats rest;
        for (int i = 0; i < kPack; ++i) {
          if (first + sample + i >= samples) values.at[i] = 0;
          rest.at[i] = values.at[i] - ToFloat(ToBf16(values.at[i]));
        }
        Store(values, &tile.in.coefficients[0][token][sample]);
        Store(rest, &tile.in.coefficients[1][token][sample]);
      }
#pragma unroll
      for (int step = 0; step < kSlice * kDim / kPack; step += kThreads) {
        const int sample = (step + threadIdx.x) / (kDim / kPack);
        const int channel = (step + threadIdx.x) % (kDim / kPack) * kPack;
        const int64_t row = int64_t{group.first_sample + first + sample} * kSides * heads;
        *reinterpret_cast<Bf16s*>(&tile.in.residuals[sample][channel]) =
            first + sample < samples ? *reinterpret_cast<const Bf16s*>(
                                           op.fit.residuals + (row + blockIdx.y) * kDim + channel)
                                     : Bf16s{};
      }
      __syncthreads();
      for (int k = 0; k < kSlice && first + k < samples; k += kEdge) {
        wmma::fragment<wmma::matrix_a, kEdge, kEdge, kEdge, nv_bfloat16, wmma::row_major> left[2];
        wmma::fragment<wmma::matrix_b, kEdge, kEdge, kEdge, nv_bfloat16, wmma::row_major> right;
        for (int half = 0; half < 2; ++half) {
          wmma::load_matrix_sync(left[half], native(tile.in.coefficients[half][warp_row][k]),
                                 kSlice + kPadding);
        }
#pragma unroll
        for (int i = 0; i < kOwnTiles; ++i) {
          wmma::load_matrix_sync(right, native(tile.in.residuals[k][warp_column + i * kEdge]),
                                 kDim + kPadding);
          for (const auto& half : left) wmma::mma_sync(sums[i], half, right, sums[i]);
        }
      }
      __syncthreads();
    }
  }
#pragma unroll
  for (int i = 0; i < kOwnTiles; ++i) {
    wmma::store_matrix_sync(&tile.out[warp_row][warp_column + i * kEdge], sums[i], kDim + kPadding,
                            wmma::mem_row_major);
  }
  __syncthreads();
  constexpr int kPairs = kDim / (2 * kPack);
  for (int i = threadIdx.x; i < kTokens * kPairs; i += kThreads) {
    const int token = i / kPairs;
    if (first_token + token >= op.batch.tokens) break;
    const PairIndex pair(blockIdx.y % heads * kPairs + i % kPairs, kDim);
    op.Write((first_token + token) * kSides + blockIdx.y / heads, pair,
             HeadPair::At(&tile.out[token][pair.first], kDim));
  }
}

// blockIdx.y is a stretch of the samples. The sums are in float, since the solve magnifies errors.
__global__ __launch_bounds__(kThreads) void SimilarityKernel(
    const __grid_constant__ Similarity op) {
  constexpr int kSlice = 64;  // channels at a time
  constexpr int kSamples = kTokens;
  constexpr int kOwn = 4;  // A thread sums this many tokens with this many samples.
  constexpr int kAcross = kSamples / kOwn;
  __shared__ alignas(16) float tokens[kTokens][kSlice + 4];
  __shared__ alignas(16) float samples[kSamples][kSlice + 4];
  __shared__ int groups[kTokens];

  const int64_t width = op.batch.shape.kv_width();
  const int64_t first_token = blockIdx.x * kTokens;
  const int first_sample = blockIdx.y * kSamples;
  const int down = threadIdx.x / kAcross;
  const int across = threadIdx.x % kAcross;
  const auto dot = [](const float4& a, const float4& b) {
    return a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
  };
  const GroupRange range = FindGroups(op.batch, op.fit, groups);
  for (int index = range.first; index <= range.last; ++index) {
    const FitGroup& group = op.fit.groups[index];
    float sums[kOwn][kOwn + 1] = {};  // The last is of a token with itself.
    for (int first = 0; first < kSides * width && first_sample < group.samples; first += kSlice) {
      const float spread = op.spreads[index * kSides + first / width];
      if (!(spread > 0)) continue;
      const float scale = rsqrtf(spread);
      const auto read = [&](int64_t token, int channel, float* to) {
        Floats values{};
        if (token >= 0) {
          AddScaled(Load(op.features + token * kSides * width + first + channel), scale, values);
        }
        Store(values, to + channel);
      };
#pragma unroll
      for (int step = 0; step < kTokens * kSlice / kPack; step += kThreads) {
        const int row = (step + threadIdx.x) / (kSlice / kPack);
        const int channel = (step + threadIdx.x) % (kSlice / kPack) * kPack;
        const int sample = first_sample + row;
        read(groups[row] == index ? first_token + row : -1, channel, tokens[row]);
        read(sample < group.samples ? op.fit.samples[group.first_sample + sample] : -1, channel,
             samples[row]);
      }
      __syncthreads();
#pragma unroll 4
      for (int channel = 0; channel < kSlice; channel += 4) {
        float4 right[kOwn];
        for (int j = 0; j < kOwn; ++j) {
          right[j] = *reinterpret_cast<float4*>(&samples[across + j * kAcross][channel]);
        }
        for (int i = 0; i < kOwn; ++i) {
          const float4 left = *reinterpret_cast<float4*>(&tokens[down * kOwn + i][channel]);
          for (int j = 0; j < kOwn; ++j) sums[i][j] += dot(left, right[j]);
          sums[i][kOwn] += dot(left, left);
        }
      }
      __syncthreads();
    }
    for (int i = 0; i < kOwn; ++i) {
      if (groups[down * kOwn + i] != index) continue;
      float* row = op.dots + (first_token + down * kOwn + i) * kDotColumns;
      for (int j = 0; j < kOwn; ++j) row[first_sample + across + j * kAcross] = sums[i][j];
      if (first_sample + across == 0) row[kMostSamples] = sums[i][kOwn];
    }
  }
}

template <typename Body>
cudaError_t Start(void (*kernel)(Body), Body body, int columns, cudaStream_t stream) {
  void* arguments[] = {&body};
  const dim3 grid((body.batch.tokens + kTokens - 1) / kTokens, columns);
  return cudaLaunchKernel(kernel, grid, dim3(kThreads), arguments, 0, stream);
}

}  // namespace

cudaError_t LaunchTiled(const LoadChunks& body, cudaStream_t stream) {
  const HeadShape& shape = body.batch.shape;
  return Start(shape.head_dim == 64 ? LoadKernel<64> : LoadKernel<128>, body,
               kSides * shape.kv_heads, stream);
}

cudaError_t LaunchTiled(const Similarity& body, cudaStream_t stream) {
  return Start(SimilarityKernel, body, kMostSamples / kTokens, stream);
}

}  // namespace memshift::gpu
