#include "core/reuse/encoder.h"

#include <algorithm>

#include "base/sha256.h"

namespace memshift {
namespace {

// No tenant has an empty name.
constexpr char kContextScope[] = "";

}  // namespace

ChunkEncoder::ChunkEncoder(Scheduler& scheduler, KvMemory& memory, std::vector<TokenId> context,
                           Codec codec)
    : scheduler_(scheduler),
      memory_(memory),
      context_(std::move(context)),
      context_digest_(FieldHasher().AddArray(std::span(context_)).Finish()),
      codec_(codec) {}

std::string ChunkEncoder::Digest(std::span<const TokenId> note) const {
  return FieldHasher()
      .Add(scheduler_.model().fingerprint() + scheduler_.model().adapter_digest())
      .Add(context_digest_)
      .Add(CodecName(codec_))
      .AddArray(note)
      .Finish();
}

int ChunkEncoder::capacity() const {
  return std::min(scheduler_.model().config().context, memory_.pool().rows().capacity()) -
         static_cast<int>(context_.size());
}

absl::StatusOr<std::vector<std::shared_ptr<const Chunk>>> ChunkEncoder::Encode(
    const std::vector<std::span<const TokenId>>& notes, const Interrupt& interrupt) const {
  const Model& model = scheduler_.model();
  const int start = context_.size();
  int total = 0;
  for (const auto& note : notes) total += note.size();
  if (total > capacity()) {
    return InvalidArgument("cannot encode {} tokens at once: the most is {}", total, capacity());
  }
  const std::vector<PrefixCache::Symbol> symbols(context_.begin(), context_.end());
  int cached = 0;
  const auto claim = [&] {
    Rows prefix = memory_.exact().Match(kContextScope, symbols);
    cached = prefix.size();
    return Scheduler::Claim{std::move(prefix), start + total};
  };
  ASSIGN_OR_RETURN(const Rows rows, scheduler_.Admit(memory_.evictor(), kContextScope,
                                                     start + total, interrupt, claim));
  // The context has a pass of its own, in which no adapter acts.
  Sequence context{.slots = rows.slots().first(start), .logit_rows = 0};
  context.Compute(cached, std::span(context_).subspan(cached));
  PassRequest request{.pool = &memory_.pool(),
                      .sequences = {&context},
                      .priority = Priority::kBackground,
                      .interrupt = interrupt};
  if (cached < start) RETURN_IF_ERROR(scheduler_.Run(request).status());
  request.sequences.clear();
  request.kind = PassKind::kEncoding;

  std::vector<std::shared_ptr<const Chunk>> chunks;
  std::vector<std::vector<int32_t>> slots(notes.size());
  std::vector<Sequence> sequences(notes.size());
  auto unused = rows.slots().begin() + start;
  for (size_t i = 0; i < notes.size(); unused += notes[i++].size()) {
    ASSIGN_OR_RETURN(auto chunk,
                     Chunk::Create(model.backend(), model.config().kv(), notes[i].size()));
    slots[i].assign(context.slots.begin(), context.slots.end());
    slots[i].insert(slots[i].end(), unused, unused + notes[i].size());
    sequences[i] = {.slots = slots[i], .capture = chunk.get(), .logit_rows = 0};
    sequences[i].Compute(start, notes[i]);
    request.sequences.push_back(&sequences[i]);
    chunks.push_back(std::move(chunk));
  }
  RETURN_IF_ERROR(scheduler_.Run(request).status());
  memory_.exact().Insert(kContextScope, symbols, rows);
  if (codec_ == Codec::kBf16) return chunks;
  for (auto& chunk : chunks) {
    ASSIGN_OR_RETURN(chunk, chunk->Quantized(codec_));
  }
  return chunks;
}

}  // namespace memshift
