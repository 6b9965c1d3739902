#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/kv/chunk.h"
#include "core/model/model.h"
#include "services/corrector/chunks/store_calls.h"
#include "services/corrector/prompt/note.h"

namespace memshift {

// Moves chunks between the stores and device memory. Threads may share one.
class ChunkClient {
 public:
  using Lookup = absl::StatusOr<std::shared_ptr<const Chunk>>;
  using PartSource = std::function<absl::StatusOr<std::string>(int index)>;

  ChunkClient(const Model& model, Codec codec, const StoreCalls& calls)
      : model_(model), codec_(codec), calls_(calls) {}

  // For each of one tenant's notes its whole chunk, NOT_FOUND, DATA_LOSS, or the error that ended
  // the call.
  std::vector<Lookup> Read(std::span<const Note* const> notes, absl::Time deadline) const;

  absl::Status Write(const Note& note, bool linked, const Chunk& chunk) const;

  // The same for pages, which stay on the host. One that cannot be read has too few parts.
  std::vector<std::vector<std::string>> ReadParts(const std::string& tenant,
                                                  const v1::ReadChunksRequest& request,
                                                  size_t bytes) const;
  absl::Status WriteParts(const std::string& tenant, const v1::ChunkHeader& header, size_t bytes,
                          const PartSource& part) const;
  absl::Status DropPages(const std::string& tenant, const v1::DropPagesRequest& request) const;

  // As ListHotNotes, and none after a failure.
  std::vector<v1::NoteEvent> HotNotes() const;

  size_t MostBytes(size_t tokens) const { return tokens * model_.config().kv().token_bytes(); }

 private:
  std::shared_ptr<const Peer> StoreOf(const v1::ChunkName& name) const;
  std::vector<Lookup> ReadFrom(StoreApi& store, std::span<const Note* const> notes,
                               absl::Time deadline) const;
  absl::Status TakePart(const v1::ReadChunksResponse& message, const Note& note,
                        std::shared_ptr<Chunk>& chunk) const;

  const Model& model_;
  const Codec codec_;
  const StoreCalls& calls_;
};

}  // namespace memshift
