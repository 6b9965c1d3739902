#include "services/corrector/chunks/chunk_provider.h"

#include "absl/container/flat_hash_map.h"
#include "absl/time/clock.h"

namespace memshift {

std::vector<ChunkProvider::Lookup> ChunkProvider::Find(std::span<const Note* const> notes,
                                                       KvMemory::Version read_at,
                                                       absl::Time deadline,
                                                       const std::function<bool(int)>& pays) {
  std::vector<Lookup> found;
  std::vector<const Note*> cold;
  absl::flat_hash_map<std::string, size_t> cold_index;  // A prompt may hold a note twice.
  for (const Note* note : notes) {
    found.emplace_back(FindResident(*note, read_at));
    if (*found.back() == nullptr && note->stays_in_memory()) {
      found.back() = NotFound("a memory has no KV yet");
      metrics_.CountLookup(FaultName(found.back().status()));
    } else if (*found.back() == nullptr && cold_index.try_emplace(note->key, cold.size()).second) {
      cold.push_back(note);
    }
  }
  if (cold.empty()) return found;

  int tokens = 0;
  for (const Note* note : cold) tokens += note->tokens.size();
  const std::vector<Lookup> read =
      !pays || pays(tokens)
          ? Read(cold, deadline)
          : std::vector<Lookup>(cold.size(), OutOfRange("the store is slower than computing"));
  for (size_t i = 0; i < notes.size(); ++i) {
    if (!found[i].ok() || *found[i] != nullptr) continue;
    found[i] = read[cold_index.at(notes[i]->key)];
    metrics_.CountLookup(found[i].ok() ? "stored" : FaultName(found[i].status()));
    if (!found[i].ok()) continue;
    Keep(*notes[i], *found[i]);
    memory_.DropIfWithdrawn(notes[i]->tag, read_at);
  }
  return found;
}

std::vector<ChunkProvider::Lookup> ChunkProvider::Read(std::span<const Note* const> notes,
                                                       absl::Time deadline) {
  const absl::Time start = absl::Now();
  std::vector<Lookup> read = store_.Read(notes, deadline);
  int tokens = 0;
  for (const Lookup& chunk : read) tokens += chunk.ok() ? (*chunk)->tokens() : 0;
  planner_.LearnFetch(tokens, absl::Now() - start);
  return read;
}

bool ChunkProvider::Adopt(const Note& note, KvMemory::Version read_at) {
  if (note.stays_in_memory()) return false;
  const Note* const one[] = {&note};
  const Lookup found = Read(one, absl::InfiniteFuture()).front();
  if (!found.ok()) return false;
  Keep(note, *found);
  memory_.DropIfWithdrawn(note.tag, read_at);
  return true;
}

std::shared_ptr<const Chunk> ChunkProvider::FindResident(const Note& note,
                                                         KvMemory::Version read_at) {
  if (auto hot = memory_.chunks().Find(note.key, note.tag)) {
    metrics_.CountLookup("hot");
    return hot;
  }
  auto loaded = memory_.host_chunks().Load(note.key, note.tag).value_or(nullptr);
  if (loaded == nullptr) return nullptr;
  metrics_.CountLookup("host");
  Keep(note, loaded);
  memory_.DropIfWithdrawn(note.tag, read_at);
  return loaded;
}

void ChunkProvider::Keep(const Note& note, const std::shared_ptr<const Chunk>& chunk) {
  memory_.KeepChunk(note.tenant, note.key, chunk, note.tag);
}

absl::Status ChunkProvider::Build(std::span<const Note* const> notes, KvMemory::Version read_at,
                                  const Interrupt& interrupt) {
  absl::Status status;
  while (!notes.empty()) {
    RETURN_IF_ERROR(interrupt());
    const ChunkEncoder& encoder = *notes[0]->encoder;
    std::vector<std::span<const TokenId>> batch{notes[0]->tokens};
    for (size_t tokens = batch[0].size(); batch.size() < notes.size();) {
      tokens += notes[batch.size()]->tokens.size();
      if (tokens > std::min(batch_tokens_, encoder.capacity()) ||
          notes[batch.size()]->encoder.get() != &encoder)
        break;
      batch.emplace_back(notes[batch.size()]->tokens);
    }
    const auto chunks = encoder.Encode(batch, interrupt);
    for (size_t i = 0; i < batch.size(); ++i) {
      absl::Status built = chunks.status();
      if (built.ok()) {
        Keep(*notes[i], (*chunks)[i]);
        built = Store(*notes[i], *(*chunks)[i], read_at);
      }
      metrics_.CountBuild(built.ok());
      status.Update(built);
    }
    notes = notes.subspan(batch.size());
  }
  return status;
}

absl::Status ChunkProvider::Store(const Note& note, const Chunk& chunk, KvMemory::Version read_at) {
  if (memory_.DropIfWithdrawn(note.tag, read_at) || note.stays_in_memory()) return absl::OkStatus();
  absl::Status status = store_.Write(note, /*linked=*/true, chunk);
  if (!absl::IsNotFound(status) && !absl::IsAborted(status)) return status;
  // A part that brings its own text may carry an id that this store never had.
  if (note.link && note.link->etag().empty()) return store_.Write(note, /*linked=*/false, chunk);
  memory_.DropChunks(note.tag);
  return absl::OkStatus();
}

}  // namespace memshift
