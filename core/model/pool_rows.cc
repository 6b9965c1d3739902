#include "core/model/pool_rows.h"

#include <functional>

namespace memshift {
namespace {

// One operation for each rank and layer, and the device memory that they use.
class LayerProgram {
 public:
  explicit LayerProgram(const Model& model) : model_(model) {}

  int ranks() const { return model_.backend().ranks(); }

  // A copy on the device. After a failure it is null, and Run fails.
  template <typename T>
  T* Upload(int rank, const std::vector<T>& values) {
    Device& device = model_.backend().device(rank);
    auto buffer = device.Allocate(values.size() * sizeof(T));
    status_.Update(buffer.status());
    if (!buffer.ok()) return nullptr;
    status_.Update(device.Copy(buffer->get(), values.data(), values.size() * sizeof(T)));
    return As<T>(buffers_.emplace_back(*std::move(buffer)));
  }

  // Adds the next rank's work. `make` returns the operation of a layer.
  template <typename Make>
  void Add(Make make) {
    Device& device = model_.backend().device(steps_.size());
    steps_.emplace_back([&device, make](int layer) { device.Run(make(layer)); });
  }

  absl::Status Run() {
    RETURN_IF_ERROR(status_);
    const auto queue = [this] {
      for (int layer = 0; layer < model_.config().depth(); ++layer) {
        for (const auto& step : steps_) step(layer);
      }
    };
    return model_.backend().Execute(queue, [](int) {});
  }

  // Runs, and returns `scale` times the sum of the ranks' arrays.
  absl::StatusOr<std::vector<float>> Sum(const std::vector<float*>& arrays, size_t size,
                                         float scale) {
    RETURN_IF_ERROR(Run());
    std::vector<float> sum(size);
    std::vector<float> share(size);
    for (int rank = 0; rank < ranks(); ++rank) {
      RETURN_IF_ERROR(
          model_.backend().device(rank).Copy(share.data(), arrays[rank], size * sizeof(float)));
      for (size_t i = 0; i < size; ++i) sum[i] += scale * share[i];
    }
    return sum;
  }

 private:
  const Model& model_;
  absl::Status status_;
  std::vector<Buffer> buffers_;
  std::vector<std::function<void(int layer)>> steps_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Chunk>> SaveRows(const Model& model, const KvPool& pool,
                                                      const PlacedRows& rows) {
  ASSIGN_OR_RETURN(auto chunk, Chunk::Create(model.backend(), pool.shape(), rows.slots.size()));
  LayerProgram program(model);
  for (int rank = 0; rank < program.ranks(); ++rank) {
    program.Add([&, rank, slots = program.Upload(rank, rows.slots),
                 positions = program.Upload(rank, rows.positions)](int layer) {
      const Shard& shard = model.shard(rank);
      return SaveRowsOp{
          pool.Layer(rank, layer), slots,           positions, shard.layers[layer].rope,
          chunk->data(rank),       chunk->tokens(), layer,     shard.heads};
    });
  }
  RETURN_IF_ERROR(program.Run());
  return chunk;
}

absl::Status LoadRows(const Model& model, KvPool& pool, const Chunk& chunk,
                      const PlacedRows& rows) {
  const int tokens = chunk.tokens();
  LayerProgram program(model);
  for (int rank = 0; rank < program.ranks(); ++rank) {
    const Shard& shard = model.shard(rank);
    const ChunkUse use{.data = chunk.data(rank), .tokens = tokens, .codec = chunk.codec()};
    const LoadChunksOp op{
        .batch = {.chunks = program.Upload(rank, std::vector{use}),
                  .rows = program.Upload(rank, std::vector<int32_t>(tokens, -1)),
                  .owners = program.Upload(rank, std::vector<int32_t>(tokens)),
                  .chunk_count = 1,
                  .tokens = tokens,
                  .shape = shard.heads},
        .offsets = program.Upload(rank, std::vector<float>(kSides * shard.heads.kv_width())),
        .weights = program.Upload(rank, std::vector<float>(kSides * tokens)),
        .positions = program.Upload(rank, rows.positions),
        .slots = program.Upload(rank, rows.slots)};
    program.Add([&pool, &shard, rank, op](int layer) {
      LoadChunksOp step = op;
      step.rope = shard.layers[layer].rope;
      step.batch.layer = layer;
      step.pool = pool.Layer(rank, layer);
      return step;
    });
  }
  return program.Run();
}

absl::StatusOr<std::vector<float>> AttentionTo(const Model& model, const KvPool& pool,
                                               std::span<const int32_t> slots,
                                               std::span<const float> queries) {
  const size_t layers = model.config().depth();
  const int entries = slots.size();
  LayerProgram program(model);
  std::vector<float*> masses;
  for (int rank = 0; rank < program.ranks(); ++rank) {
    const HeadShape& heads = model.shard(rank).heads;
    const size_t width = heads.query_width();
    std::vector<Bf16> own(layers * width);
    for (size_t i = 0; i < own.size(); ++i) {
      own[i] = ToBf16(queries[(i / width * program.ranks() + rank) * width + i % width]);
    }
    const AttentionMassOp op{
        .qkv = program.Upload(rank, own),
        .visible = program.Upload(rank, std::vector<int32_t>{entries}),
        .first_slots = program.Upload(rank, std::vector<int32_t>{0}),
        .slots = program.Upload(rank, std::vector(slots.begin(), slots.end())),
        .mass = masses.emplace_back(program.Upload(rank, std::vector<float>(entries))),
        .scratch = program.Upload(rank, std::vector<float>(2 * heads.query_heads)),
        .rows = 1,
        .entries = entries,
        .shape = heads};
    program.Add([&model, &pool, rank, op, width](int layer) {
      AttentionMassOp step = op;
      step.window = model.config().layers[layer].attention.window;
      step.qkv += layer * width;
      step.keys = pool.Layer(rank, layer).sides[kKey];
      return step;
    });
  }
  return program.Sum(masses, entries, 1);
}

absl::StatusOr<std::vector<float>> MeanKeys(const Model& model, const KvPool& pool,
                                            std::span<const int32_t> slots) {
  const int entries = slots.size();
  const size_t size = slots.size() * pool.shape().head_dim;
  LayerProgram program(model);
  std::vector<float*> sums;
  for (int rank = 0; rank < program.ranks(); ++rank) {
    program.Add(
        [&, rank, on_device = program.Upload(rank, std::vector(slots.begin(), slots.end())),
         sum = sums.emplace_back(program.Upload(rank, std::vector<float>(size)))](int layer) {
          return SumKeysOp{pool.Layer(rank, layer).sides[kKey], on_device, sum, entries,
                           model.shard(rank).heads};
        });
  }
  const int summed = pool.shape().layers * model.shard(0).heads.kv_heads * program.ranks();
  return program.Sum(sums, size, 1.0F / summed);
}

}  // namespace memshift
