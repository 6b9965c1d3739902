// kernels/cuda/launch.h on the host: our own bodies, and plain attention over the planned requests.
#include <algorithm>
#include <numbers>
#include <vector>

#include "base/status.h"
#include "kernels/cuda/launch.h"
#include "tests/kernels/simulator/simulator.h"

namespace memshift::gpu {
namespace {

void AttendPlainly(const AttentionJob& job, int request, int query, int head) {
  const auto& [op, splits, requests, partial_out, log2_sums] = job;
  const int dim = op.shape.head_dim;
  const Bf16* q =
      op.qkv + (requests.first_row[request] + query) * op.shape.qkv_width() + head * dim;
  std::vector<float> out(dim);
  float most = -INFINITY;
  float total = 0;
  for (int key = 0; key < requests.keys[request]; ++key) {
    if (!job.Sees(request, query, key)) continue;
    const int entry = requests.first_slot[request] + key;
    MEMSHIFT_CHECK(entry < requests.first_slot[job.request_count()]);
    const int64_t at =
        int64_t{op.slots[entry]} * op.shape.kv_width() + head / op.shape.group() * dim;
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
  // A query that sees no key gets NaN, which the merge must not read.
  const int64_t place = (requests.first_out_row[request] + query) * op.shape.query_heads + head;
  for (int i = 0; i < dim; ++i)
    (splits > 1 ? partial_out : op.out)[place * dim + i] = ToBf16(out[i] / total);
  if (splits > 1) log2_sums[place] = std::log2(total) + most * std::numbers::log2e_v<float>;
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

cudaError_t LaunchAttention(const AttentionJob& job, cudaStream_t stream) {
  const AttendOp& op = job.op;
  if (op.shape.head_dim != 64 && op.shape.head_dim != 128) return cudaErrorInvalidValue;
  return simulator::Launch(
      stream, {op.qkv, op.visible, op.slots, op.pool.sides[kKey], op.out}, [job] {
        for (int block = 0; block < job.request_count(); ++block) {
          if (!job.requests.has_keys[block]) continue;
          const int request = job.requests.own_index[block];
          const int rows = job.requests.rows[request];
          MEMSHIFT_CHECK(job.requests.zeros[block] == 0 &&
                         rows * job.op.shape.group() <= kAttentionBlockQueries);
          for (int query = 0; query < rows; ++query) {
            for (int head = 0; head < job.op.shape.query_heads; ++head)
              AttendPlainly(job, request, query, head);
          }
        }
      });
}

}  // namespace memshift::gpu
