#pragma once

#include <span>
#include <vector>

#include "core/reuse/encoder.h"
#include "services/corrector/chunks/chunk_client.h"
#include "services/corrector/metrics.h"
#include "services/corrector/planner.h"

namespace memshift {

// Where chunks come from: the hot cache, host memory, the store, or the model. Threads may share
// one. `read_at` is the memory's version from before the notes were read.
class ChunkProvider {
 public:
  using Lookup = ChunkClient::Lookup;

  ChunkProvider(KvMemory& memory, const ChunkClient& store, CorrectorMetrics& metrics,
                Planner& planner, int batch_tokens)
      : memory_(memory),
        store_(store),
        metrics_(metrics),
        planner_(planner),
        batch_tokens_(batch_tokens) {}

  // The errors are those of ChunkClient::Read. If `pays` refuses the tokens that only the store
  // can have, theirs is OUT_OF_RANGE.
  std::vector<Lookup> Find(std::span<const Note* const> notes, KvMemory::Version read_at,
                           absl::Time deadline, const std::function<bool(int tokens)>& pays = {});

  // Whether another corrector has built it. It is then resident, and counts as no lookup.
  bool Adopt(const Note& note, KvMemory::Version read_at);

  // Encodes the notes, keeps their chunks hot, and writes them to the store. Goes on past a note
  // that fails, and returns the first error.
  absl::Status Build(std::span<const Note* const> notes, KvMemory::Version read_at,
                     const Interrupt& interrupt);

  // Writes a chunk to the store, unless its note has been withdrawn.
  absl::Status Store(const Note& note, const Chunk& chunk, KvMemory::Version read_at);

 private:
  std::shared_ptr<const Chunk> FindResident(const Note& note, KvMemory::Version read_at);
  std::vector<Lookup> Read(std::span<const Note* const> notes, absl::Time deadline);
  void Keep(const Note& note, const std::shared_ptr<const Chunk>& chunk);

  KvMemory& memory_;
  const ChunkClient& store_;
  CorrectorMetrics& metrics_;
  Planner& planner_;
  const int batch_tokens_;  // of one encoding pass
};

}  // namespace memshift
