#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/endpoint.h"
#include "core/kv/chunk.h"
#include "core/model/model.h"
#include "memshift/v1/chunk.grpc.pb.h"
#include "services/corrector/note.h"

namespace memshift {

// Moves chunks between the store and device memory. Threads may share one.
class ChunkClient {
 public:
  // A call may take `timeout`, and the time that its bytes need on a slow link.
  ChunkClient(const Model& model, Codec codec, const Endpoint& store, absl::Duration timeout);

  // For each of one tenant's notes its whole chunk, NOT_FOUND, DATA_LOSS, or the error that ended
  // the call.
  std::vector<absl::StatusOr<std::shared_ptr<const Chunk>>> Read(std::span<const Note* const> notes,
                                                                 absl::Time deadline) const;

  absl::Status Write(const std::string& tenant, const v1::ChunkName& name,
                     const std::optional<v1::NoteLink>& link, const Chunk& chunk) const;

  // The same for pages, which stay on the host. One that cannot be read has too few parts.
  std::vector<std::vector<std::string>> ReadParts(const std::string& tenant,
                                                  const v1::ReadChunksRequest& request,
                                                  size_t bytes) const;
  absl::Status WriteParts(const std::string& tenant, const v1::ChunkName& name,
                          std::span<const std::string> parts) const;
  absl::Status DropPages(const std::string& tenant, const v1::DropPagesRequest& request) const;

  // As ListHotNotes, and none after a failure.
  std::vector<v1::NoteEvent> HotNotes() const;

  // How far this process has followed the store's changes, which each write states.
  void SetCursor(const std::string& cursor);

  size_t MostBytes(size_t tokens) const { return tokens * model_.config().kv().token_bytes(); }

 private:
  using PartSource = std::function<absl::StatusOr<std::string>(int index)>;

  absl::Status Send(const std::string& tenant, v1::ChunkHeader header, size_t bytes,
                    const PartSource& part) const;
  absl::Time DeadlineFor(size_t bytes) const;
  absl::Status TakePart(const v1::ReadChunksResponse& message, const Note& note,
                        std::shared_ptr<Chunk>& chunk) const;

  const Model& model_;
  const Codec codec_;
  const Endpoint store_;
  const absl::Duration timeout_;
  const std::unique_ptr<v1::ChunkService::Stub> stub_;
  mutable std::mutex mutex_;  // Guards cursor_.
  std::string cursor_;
};

}  // namespace memshift
