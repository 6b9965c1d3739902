#include "services/corrector/chunk_client.h"

#include <grpcpp/channel.h>
#include <xxhash.h>

#include "absl/time/clock.h"
#include "client/cpp/channel.h"

namespace memshift {
namespace {

constexpr double kSlowLinkBytesPerSecond = 100e6;

uint64_t Checksum(const std::string& data) { return XXH3_64bits(data.data(), data.size()); }

}  // namespace

ChunkClient::ChunkClient(const Model& model, Codec codec, const Endpoint& store,
                         absl::Duration timeout)
    : model_(model),
      codec_(codec),
      store_(store),
      timeout_(timeout),
      stub_(v1::ChunkService::NewStub(MakeChannel(store))) {}

std::vector<v1::NoteEvent> ChunkClient::HotNotes() const {
  grpc::ClientContext context;
  SignCall(context, store_);
  context.set_deadline(absl::ToChronoTime(DeadlineFor(0)));
  v1::ListHotNotesResponse response;
  stub_->ListHotNotes(&context, {}, &response);
  return {response.notes().begin(), response.notes().end()};
}

void ChunkClient::SetCursor(const std::string& cursor) {
  const std::lock_guard lock(mutex_);
  cursor_ = cursor;
}

absl::Time ChunkClient::DeadlineFor(size_t bytes) const {
  return absl::Now() + timeout_ + absl::Seconds(bytes / kSlowLinkBytesPerSecond);
}

std::vector<absl::StatusOr<std::shared_ptr<const Chunk>>> ChunkClient::Read(
    std::span<const Note* const> notes, absl::Time deadline) const {
  v1::ReadChunksRequest request;
  size_t bytes = 0;
  for (const Note* note : notes) {
    *request.add_chunks() = note->name;
    bytes += MostBytes(note->tokens.size());
  }
  grpc::ClientContext context;
  SignCall(context, store_, notes.front()->tenant);
  context.set_deadline(absl::ToChronoTime(std::min(deadline, DeadlineFor(bytes))));
  std::vector<std::shared_ptr<Chunk>> chunks(notes.size());
  std::vector<absl::Status> faults(notes.size());
  const auto stream = stub_->ReadChunks(&context, request);
  for (v1::ReadChunksResponse message; stream->Read(&message);) {
    const size_t index = message.chunk_index();
    if (index < notes.size() && faults[index].ok()) {
      faults[index] = TakePart(message, *notes[index], chunks[index]);
    }
  }
  const absl::Status ended = CallStatus(stream->Finish(), store_.address);

  std::vector<absl::StatusOr<std::shared_ptr<const Chunk>>> results;
  for (size_t i = 0; i < notes.size(); ++i) {
    if (faults[i].ok() && chunks[i] != nullptr && chunks[i]->imported()) {
      results.emplace_back(std::move(chunks[i]));
      continue;
    }
    faults[i].Update(ended);
    faults[i].Update(DataLoss("a stored chunk lacks layers"));
    results.emplace_back(faults[i]);
  }
  return results;
}

absl::Status ChunkClient::TakePart(const v1::ReadChunksResponse& message, const Note& note,
                                   std::shared_ptr<Chunk>& chunk) const {
  if (message.fault() == v1::CHUNK_FAULT_MISSING) return NotFound("a memory has no stored KV yet");
  if (!message.has_part() || Checksum(message.part().data()) != message.part().checksum()) {
    return DataLoss("a stored chunk failed its checksum");
  }
  if (chunk == nullptr) {
    ASSIGN_OR_RETURN(
        chunk, Chunk::Create(model_.backend(), model_.config().kv(), note.tokens.size(), codec_));
  }
  return chunk->ImportPart(message.part().data());
}

std::vector<std::vector<std::string>> ChunkClient::ReadParts(const std::string& tenant,
                                                             const v1::ReadChunksRequest& request,
                                                             size_t bytes) const {
  grpc::ClientContext context;
  SignCall(context, store_, tenant);
  context.set_deadline(absl::ToChronoTime(DeadlineFor(bytes)));
  std::vector<std::vector<std::string>> chunks(request.chunks_size());
  const auto stream = stub_->ReadChunks(&context, request);
  for (v1::ReadChunksResponse message; stream->Read(&message);) {
    if (message.chunk_index() < chunks.size() && message.has_part() &&
        Checksum(message.part().data()) == message.part().checksum()) {
      chunks[message.chunk_index()].push_back(std::move(*message.mutable_part()->mutable_data()));
    }
  }
  stream->Finish();
  return chunks;
}

absl::Status ChunkClient::Write(const std::string& tenant, const v1::ChunkName& name,
                                const std::optional<v1::NoteLink>& link, const Chunk& chunk) const {
  v1::ChunkHeader header;
  *header.mutable_name() = name;
  header.set_part_count(chunk.part_count());
  if (link) *header.mutable_note() = *link;
  return Send(tenant, std::move(header), chunk.bytes(),
              std::bind_front(&Chunk::ExportPart, &chunk));
}

absl::Status ChunkClient::WriteParts(const std::string& tenant, const v1::ChunkName& name,
                                     std::span<const std::string> parts) const {
  v1::ChunkHeader header;
  *header.mutable_name() = name;
  header.set_part_count(parts.size());
  return Send(tenant, std::move(header), parts.size() * parts[0].size(),
              [&](int index) { return parts[index]; });
}

absl::Status ChunkClient::DropPages(const std::string& tenant,
                                    const v1::DropPagesRequest& request) const {
  grpc::ClientContext context;
  SignCall(context, store_, tenant);
  context.set_deadline(absl::ToChronoTime(DeadlineFor(0)));
  v1::DropPagesResponse response;
  return CallStatus(stub_->DropPages(&context, request, &response), store_.address);
}

absl::Status ChunkClient::Send(const std::string& tenant, v1::ChunkHeader header, size_t bytes,
                               const PartSource& part) const {
  grpc::ClientContext context;
  SignCall(context, store_, tenant);
  context.set_deadline(absl::ToChronoTime(DeadlineFor(bytes)));
  {
    const std::lock_guard lock(mutex_);
    header.set_cursor(cursor_);
  }
  v1::WriteChunkResponse response;
  const auto stream = stub_->WriteChunk(&context, &response);
  const int parts = header.part_count();
  v1::WriteChunkRequest message;
  *message.mutable_header() = std::move(header);
  absl::Status status;
  for (int i = 0; stream->Write(message) && i < parts; ++i) {
    auto data = part(i);
    if (!data.ok()) {
      status = data.status();
      break;
    }
    message.mutable_part()->set_checksum(Checksum(*data));
    message.mutable_part()->set_data(*std::move(data));
  }
  stream->WritesDone();
  status.Update(CallStatus(stream->Finish(), store_.address));
  return status;
}

}  // namespace memshift
