// kernels/cuda/launch.h on the host: our own bodies, and plain attention over the planned requests.
#include <algorithm>
#include <numbers>
#include <span>
#include <vector>

#include "base/status.h"
#include "kernels/cuda/launch.h"
#include "tests/kernels/simulator/simulator.h"

namespace memshift::gpu {
namespace {

// Over `slots`. Returns the log2 of the softmax's denominator. With no slot it writes NaN, which
// the merge must not read.
float AttendPlainly(const AttendOp& op, int row, int head, std::span<const int32_t> slots,
                    Bf16* result) {
  const int dim = op.shape.head_dim;
  const Bf16* q = op.qkv + row * op.shape.qkv_width() + head * dim;
  std::vector<float> out(dim);
  float most = -INFINITY;
  float total = 0;
  for (const int64_t slot : slots) {
    const int64_t at = slot * op.shape.kv_width() + head / op.shape.group() * dim;
    float score = 0;
    const Bf16* k = op.pool.sides[kKey] + at;
#pragma omp simd reduction(+ : score)
    for (int i = 0; i < dim; ++i) score += ToFloat(q[i]) * ToFloat(k[i]);
    score /= std::sqrt(static_cast<float>(dim));
    const float rescale = std::exp(std::min(most - score, 0.0F));
    most = std::max(most, score);
    const float weight = std::exp(score - most);
    total = total * rescale + weight;
    for (int i = 0; i < dim; ++i)
      out[i] = out[i] * rescale + weight * ToFloat(op.pool.sides[kValue][at + i]);
  }
  for (int i = 0; i < dim; ++i) result[i] = ToBf16(out[i] / total);
  return std::log2(total) + most * std::numbers::log2e_v<float>;
}

void AttendPlainly(const AttentionJob& job, int request, int query, int head) {
  const AttendOp& op = job.op;
  const AttentionRequests& requests = job.requests;
  const int row = requests.first_row[request] + query;
  const int first = requests.first_slot[request];
  const size_t keys =
      std::clamp(op.visible[row] - requests.first_key[request], 0, requests.keys[request]);
  MEMSHIFT_CHECK(first + keys <= requests.first_slot[job.request_count()]);
  const int64_t place = (requests.first_out_row[request] + query) * op.shape.query_heads + head;
  Bf16* out = (job.splits > 1 ? job.partial_out : op.out) + place * op.shape.head_dim;
  const int hidden = std::clamp<int>(
      FirstVisible(op.visible[row], op.window) - requests.first_key[request], 0, keys);
  const float log2_sum =
      AttendPlainly(op, row, head, std::span(op.slots + first, keys).subspan(hidden), out);
  if (job.Log2Sums() != nullptr) job.Log2Sums()[place] = log2_sum;
}

}  // namespace

// Backwards, since a GPU promises no order.
template <typename Body>
cudaError_t Launch(const Body& body, cudaStream_t stream) {
  const auto [rows, columns] = body.extent();
  if (rows <= 0 || columns <= 0) return cudaErrorInvalidConfiguration;
  return simulator::Launch(stream, {}, [body] {
    const Extent extent = body.extent();
    for (int row = extent.rows - 1; row >= 0; --row) {
      if constexpr (Summed<Body>) {
        float sum = 0;
        for (int column = 0; column < extent.columns; ++column) sum += body.Add(row, column);
        for (int column = extent.columns - 1; column >= 0; --column) body.Finish(row, column, sum);
      } else {
        for (int column = extent.columns - 1; column >= 0; --column) body(row, column);
      }
    }
  });
}

#define MEMSHIFT_INSTANTIATE(Body) template cudaError_t Launch(const Body&, cudaStream_t);
MEMSHIFT_EACH_BODY(MEMSHIFT_INSTANTIATE)

cudaError_t LaunchTiled(const LoadChunks& body, cudaStream_t stream) {
  return Launch(body, stream);
}

cudaError_t LaunchTiled(const CodedProduct& body, cudaStream_t stream) {
  return Launch(body, stream);
}

cudaError_t LaunchTiled(const Similarity& body, cudaStream_t stream) {
  return Launch(body, stream);
}

cudaError_t LaunchHopperAttention(const AttendOp& op, int /*blocks*/, cudaStream_t stream) {
  return simulator::Launch(stream, {op.qkv, op.visible, op.slots, op.tiles, op.out}, [op] {
    for (const AttentionTile& tile : std::span(op.tiles, op.tile_count)) {
      MEMSHIFT_CHECK(tile.rows <= kAttentionTileRows);
      for (int row = tile.first_row; row < tile.first_row + tile.rows; ++row) {
        for (int head = 0; head < op.shape.query_heads; ++head) {
          AttendPlainly(op, row, head, std::span(op.slots + tile.first_slot, op.visible[row]),
                        op.out + row * op.shape.query_width() + head * op.shape.head_dim);
        }
      }
    }
  });
}

cudaError_t LaunchAttention(const AttentionJob& job, cudaStream_t stream) {
  const AttendOp& op = job.op;
  if (op.shape.head_dim != 64 && op.shape.head_dim != 128 && op.shape.head_dim != 256)
    return cudaErrorInvalidValue;
  return simulator::Launch(stream, {op.qkv, op.visible, op.slots, op.pool.sides[kKey], op.out},
                           [job] {
                             for (int block = 0; block < job.request_count(); ++block) {
                               if (!job.requests.has_keys[block]) continue;
                               const int request = job.requests.own_index[block];
                               const int rows = job.requests.rows[request];
                               MEMSHIFT_CHECK(job.requests.zeros[block] == 0 &&
                                              rows * job.op.shape.group() <= job.block_queries);
                               for (int query = 0; query < rows; ++query) {
                                 for (int head = 0; head < job.op.shape.query_heads; ++head)
                                   AttendPlainly(job, request, query, head);
                               }
                             }
                           });
}

}  // namespace memshift::gpu
