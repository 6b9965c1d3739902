#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/kv/chunk.h"
#include "core/model/model.h"
#include "memshift/v1/chunk.grpc.pb.h"
#include "services/corrector/note.h"

namespace memshift {

// Moves chunks between the store and device memory. Threads may share one.
class ChunkClient {
 public:
  // A call may take `timeout`, and the time that its bytes need on a slow link.
  ChunkClient(const Model& model, Codec codec, const std::string& target, absl::Duration timeout);

  // For each note its whole chunk, NOT_FOUND, DATA_LOSS, or the error that ended the call.
  std::vector<absl::StatusOr<std::shared_ptr<const Chunk>>> Read(std::span<const Note* const> notes,
                                                                 absl::Time deadline) const;

  absl::Status Write(const v1::ChunkName& name, const std::optional<v1::NoteLink>& link,
                     const Chunk& chunk) const;

 private:
  absl::Time DeadlineFor(size_t bytes) const;
  absl::Status TakePart(const v1::ReadChunksResponse& message, const Note& note,
                        std::shared_ptr<Chunk>& chunk) const;

  const Model& model_;
  const Codec codec_;
  const std::string target_;
  const absl::Duration timeout_;
  const std::unique_ptr<v1::ChunkService::Stub> stub_;
};

}  // namespace memshift
