#include "services/corrector/chunks/chunk_client.h"

#include <xxhash.h>

#include <thread>

#include "base/request_scope.h"
#include "proto/limits.h"

namespace memshift {
namespace {

uint64_t Checksum(const std::string& data) { return XXH3_64bits(data.data(), data.size()); }

}  // namespace

// A session's pages stay together.
std::shared_ptr<const Peer> ChunkClient::StoreOf(const v1::ChunkName& name) const {
  return calls_.stores().For(name.session().empty() ? name.digest()
                                                    : name.owner().user() + name.session());
}

std::vector<v1::NoteEvent> ChunkClient::HotNotes() const {
  const Peers::List stores = calls_.stores().Ranked("");
  std::vector<v1::NoteEvent> notes;
  for (const auto& peer : stores) {
    const auto hot =
        peer->store->Ask<v1::ListHotNotesResponse>(calls_.For(""), v1::ListHotNotesRequest());
    if (!hot.ok()) continue;
    std::copy_n(hot->notes().begin(),
                std::min<size_t>(hot->notes_size(), kMaxBatchNotes / stores.size()),
                std::back_inserter(notes));
  }
  return notes;
}

std::vector<ChunkClient::Lookup> ChunkClient::Read(std::span<const Note* const> notes,
                                                   absl::Time deadline) const {
  std::map<std::shared_ptr<const Peer>, std::vector<size_t>> shares;
  for (size_t i = 0; i < notes.size(); ++i) shares[StoreOf(notes[i]->name)].push_back(i);
  std::vector<Lookup> results(notes.size());
  const auto read = [&, id = RequestScope::id(), parent = RequestScope::trace_parent()](
                        const decltype(shares)::value_type& share) {
    const RequestScope scope(id, parent);
    std::vector<const Note*> own;
    own.reserve(share.second.size());
    for (const size_t i : share.second) own.push_back(notes[i]);
    std::vector<Lookup> found = ReadFrom(*share.first->store, own, deadline);
    for (size_t i = 0; i < own.size(); ++i) results[share.second[i]] = std::move(found[i]);
  };
  std::vector<std::jthread> others;
  for (const auto& share : shares) {
    if (&share == &*shares.rbegin()) {
      read(share);
    } else {
      others.emplace_back(read, std::cref(share));
    }
  }
  others.clear();
  return results;
}

std::vector<ChunkClient::Lookup> ChunkClient::ReadFrom(StoreApi& store,
                                                       std::span<const Note* const> notes,
                                                       absl::Time deadline) const {
  v1::ReadChunksRequest request;
  size_t bytes = 0;
  for (const Note* note : notes) {
    *request.add_chunks() = note->name;
    bytes += MostBytes(note->tokens.size());
  }
  std::vector<std::shared_ptr<Chunk>> chunks(notes.size());
  std::vector<absl::Status> faults(notes.size());
  const auto take = [&](const v1::ReadChunksResponse& message) {
    const size_t index = message.chunk_index();
    if (index < notes.size() && faults[index].ok()) {
      faults[index] = TakePart(message, *notes[index], chunks[index]);
    }
    return absl::OkStatus();
  };
  const absl::Status ended =
      store.ReadChunks(calls_.For(notes.front()->tenant, bytes, deadline), request, take);

  std::vector<Lookup> results;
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
  std::vector<std::vector<std::string>> chunks(request.chunks_size());
  const auto take = [&](v1::ReadChunksResponse& message) {
    if (message.chunk_index() < chunks.size() && message.has_part() &&
        Checksum(message.part().data()) == message.part().checksum()) {
      chunks[message.chunk_index()].push_back(std::move(*message.mutable_part()->mutable_data()));
    }
    return absl::OkStatus();
  };
  StoreOf(request.chunks(0))
      ->store->ReadChunks(calls_.For(tenant, bytes), request, take)
      .IgnoreError();
  return chunks;
}

absl::Status ChunkClient::Write(const Note& note, bool linked, const Chunk& chunk) const {
  v1::ChunkHeader header;
  *header.mutable_name() = note.name;
  header.set_part_count(chunk.part_count());
  header.set_words(note.words);
  if (linked && note.link) *header.mutable_note() = *note.link;
  header.set_cursor(calls_.cursor());
  return WriteParts(note.tenant, header, chunk.bytes(),
                    std::bind_front(&Chunk::ExportPart, &chunk));
}

absl::Status ChunkClient::DropPages(const std::string& tenant,
                                    const v1::DropPagesRequest& request) const {
  // From all, since the stores may have been others when a page was written.
  absl::Status status;
  for (const auto& peer : calls_.stores().Ranked("")) {
    status.Update(peer->store->Ask<v1::DropPagesResponse>(calls_.For(tenant), request).status());
  }
  return status;
}

absl::Status ChunkClient::WriteParts(const std::string& tenant, const v1::ChunkHeader& header,
                                     size_t bytes, const PartSource& part) const {
  absl::Status status;
  const auto next = [&, index = -1](v1::WriteChunkRequest& message) mutable {
    if (index == static_cast<int>(header.part_count())) return false;
    if (index < 0) {
      *message.mutable_header() = header;
    } else {
      auto data = part(index);
      status = data.status();
      if (!data.ok()) return false;
      message.mutable_part()->set_checksum(Checksum(*data));
      message.mutable_part()->set_data(*std::move(data));
    }
    ++index;
    return true;
  };
  const absl::Status written =
      StoreOf(header.name())->store->WriteChunk(calls_.For(tenant, bytes), next);
  status.Update(written);
  return status;
}

}  // namespace memshift
