#include "services/memory_store/chunks/chunk_store.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/time/clock.h"
#include "base/status.h"
#include "proto/limits.h"
#include "services/common/word_print.h"
#include "services/memory_store/notes/validation.h"
#include "services/memory_store/records/bytes.h"
#include "services/memory_store/records/keys.h"

namespace memshift {
namespace {

absl::StatusOr<std::string> NameOf(const std::string& tenant, const v1::ChunkName& name) {
  if (name.owner().kind_case() != v1::Owner::KIND_NOT_SET) {
    RETURN_IF_ERROR(CheckOwner(name.owner()));
  }
  if (name.digest().size() != kDigestBytes) {
    return InvalidArgument("a digest has {} bytes, not {}", kDigestBytes, name.digest().size());
  }
  return OwnerPrefix(tenant, name.owner()) + name.digest();
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChunkStore>> ChunkStore::Open(const ChunkFiles::Options& options,
                                                             const NoteStore* notes) {
  std::vector<ChunkRecord> found;
  ASSIGN_OR_RETURN(auto files, ChunkFiles::Open(options, found));
  std::unique_ptr<ChunkStore> store(new ChunkStore(std::move(files), options.budget, notes));
  // From the clock, so that no new chunk takes the keys of an unfinished one that is being deleted.
  store->last_generation_ = std::max<uint64_t>(absl::ToUnixNanos(absl::Now()),
                                               found.empty() ? 0 : found.back().generation);
  for (ChunkRecord& record : found) {
    const Handle chunk = store->Hold(std::move(record));
    if (!chunk->is_untraceable && chunk->charge() <= options.budget &&
        store->CheckLinks(chunk->links).ok()) {
      const MutexLock lock(store->mutex_);
      store->InsertLocked(chunk);
    }
  }
  store->files_->StartReclaiming([&store = *store] {
    store.DropAll();
    const MutexLock lock(store.mutex_);
    ++store.usage_.damaged;
  });
  return store;
}

ChunkStore::ChunkStore(std::unique_ptr<ChunkFiles> files, int64_t budget, const NoteStore* notes)
    : files_(std::move(files)), budget_(budget), notes_(notes) {}

ChunkStore::~ChunkStore() {
  files_->StopReclaiming();
  closing_ = true;
}

// A chunk's rows last as long as its record: while it is cached, or a stream holds it.
std::shared_ptr<ChunkRecord> ChunkStore::Hold(ChunkRecord chunk) {
  auto* const record = new ChunkRecord(std::move(chunk));
  const MutexLock lock(held_mutex_);
  held_.insert(record);
  return {record, [this](const ChunkRecord* released) {
            if (!closing_ && released->part_count > 0) files_->Discard(*released);
            const MutexLock releasing(held_mutex_);
            held_.erase(released);
            delete released;
          }};
}

absl::StatusOr<ChunkStore::Draft> ChunkStore::Begin(const std::string& tenant,
                                                    const v1::ChunkHeader& header) {
  ChunkRecord chunk{.generation = ++last_generation_};
  ASSIGN_OR_RETURN(chunk.name, NameOf(tenant, header.name()));
  if (header.part_count() < 1 || header.part_count() > kMaxChunkParts) {
    return InvalidArgument("a chunk has 1 to {} parts, not {}", kMaxChunkParts,
                           header.part_count());
  }
  if (header.words().size() > UINT16_MAX) return InvalidArgument("the chunk has too many words");
  chunk.words = header.words();
  if (!header.name().session().empty()) {
    chunk.links[SessionKey(tenant, header.name())] = absl::ToUnixSeconds(absl::Now());
    for (const v1::NoteLink& link : header.attended()) {
      RETURN_IF_ERROR(CheckOwner(link.owner()));
      const std::string key = NoteKey(OwnerPrefix(tenant, link.owner()), link.id());
      ASSIGN_OR_RETURN(const std::optional<uint64_t> checksum, notes_->TextChecksum(key));
      if (checksum) chunk.links[key] = *checksum;
    }
  } else if (header.has_note()) {
    const v1::NoteLink& link = header.note();
    ASSIGN_OR_RETURN(const v1::Memory note, notes_->Get(tenant, link.owner(), link.id()));
    if (!link.etag().empty() && link.etag() != note.etag()) {
      return Aborted("the chunk's note has changed");
    }
    chunk.links[NoteKey(OwnerPrefix(tenant, link.owner()), link.id())] = Checksum(note.text());
  }
  Draft draft;
  draft.chunk_ = Hold(std::move(chunk));
  draft.part_count_ = header.part_count();
  return draft;
}

absl::Status ChunkStore::Append(Draft& draft, const v1::ChunkPart& part,
                                const Interrupt& interrupt) {
  ChunkRecord& chunk = *draft.chunk_;
  const int64_t size = part.data().size();
  if (chunk.part_count == draft.part_count_) {
    return InvalidArgument("more parts came than the header's {}", draft.part_count_);
  }
  if (size > kMaxPartBytes) {
    return InvalidArgument("a part has {} bytes; the limit is {}", size, kMaxPartBytes);
  }
  if (chunk.bytes + size > kMaxChunkBytes) {
    return InvalidArgument("the chunk passes the limit of {} bytes", kMaxChunkBytes);
  }
  if (chunk.charge() + chunk.row_charge() + size > budget_) {
    return ResourceExhausted("the chunk cannot fit the disk budget of {} bytes", budget_);
  }
  if (Checksum(part.data()) != part.checksum()) {
    return DataLoss("part {} does not match its checksum", chunk.part_count);
  }
  RETURN_IF_ERROR(files_->WritePart(chunk, part, interrupt));
  ++chunk.part_count;
  chunk.bytes += size;
  return absl::OkStatus();
}

absl::Status ChunkStore::Commit(Draft draft) {  // NOLINT(performance-unnecessary-value-param)
  ChunkRecord& chunk = *draft.chunk_;
  if (chunk.part_count != draft.part_count_) {
    return InvalidArgument("the stream ended after {} of {} parts", chunk.part_count,
                           draft.part_count_);
  }
  const std::map<std::string, uint64_t> own_links = chunk.links;
  RETURN_IF_ERROR(CheckLinks(own_links));
  {
    const MutexLock commit_lock(commit_mutex_);
    const MutexLock lock(mutex_);
    if (const auto old = by_name_.find(chunk.name); old != by_name_.end()) {
      const ChunkRecord& earlier = *old->second->value;
      chunk.links.insert(earlier.links.begin(), earlier.links.end());
      if (chunk.words.empty()) chunk.words = earlier.words;
    }
    RETURN_IF_ERROR(Unlocked(mutex_, [&] { return files_->WriteHead(chunk); }));
    InsertLocked(draft.chunk_);
  }
  // An edit is written before its chunks are dropped. So either this check sees the edit, or the
  // drop sees the chunk.
  absl::Status status = CheckLinks(own_links);
  if (const MutexLock lock(mutex_); !status.ok()) DropLocked(chunk.name);
  return status;
}

absl::Status ChunkStore::CheckLinks(const std::map<std::string, uint64_t>& links) const {
  for (const auto& [note_key, checksum] : links) {
    if (!ParseNoteKey(note_key)) continue;
    ASSIGN_OR_RETURN(const std::optional<uint64_t> now, notes_->TextChecksum(note_key));
    if (!now) return NotFound("the chunk's note is gone");
    if (*now != checksum) return Aborted("the chunk's note has changed");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<ChunkStore::Handle>> ChunkStore::Find(
    const std::string& tenant, const v1::ReadChunksRequest& request) {
  if (request.chunks_size() > kMaxChunksPerRead) {
    return InvalidArgument("the read names {} chunks; the limit is {}", request.chunks_size(),
                           kMaxChunksPerRead);
  }
  std::vector<std::string> names;
  for (const v1::ChunkName& name : request.chunks()) {
    ASSIGN_OR_RETURN(names.emplace_back(), NameOf(tenant, name));
  }
  std::vector<Handle> chunks(names.size());
  const MutexLock lock(mutex_);
  for (size_t i = 0; i < names.size(); ++i) {
    const auto found = by_name_.find(names[i]);
    if (found == by_name_.end()) continue;
    by_use_.Touch(found->second);
    chunks[i] = found->second->value;
  }
  return chunks;
}

bool ChunkStore::ReadPart(const Handle& chunk, int index, v1::ChunkPart& part) {
  const absl::Status status = files_->ReadPart(*chunk, index, part);
  if (status.ok()) return true;
  spdlog::warn("dropping a chunk: {}", Message(status));
  const MutexLock lock(mutex_);
  const auto found = by_name_.find(chunk->name);
  if (found != by_name_.end() && found->second->value == chunk) {
    ++usage_.damaged;
    DropLocked(chunk->name);
  }
  return false;
}

void ChunkStore::DropLinked(const std::string& note_key,
                            const std::set<std::string>& kept_digests) {
  const MutexLock lock(mutex_);
  std::vector<std::string> names;
  for (auto link = links_.lower_bound({note_key, ""});
       link != links_.end() && link->first == note_key; ++link) {
    const std::string& name = link->second;
    if (kept_digests.contains(name.substr(name.size() - kDigestBytes))) {
      by_use_.Touch(by_name_.at(name));
    } else {
      names.push_back(name);
    }
  }
  for (const std::string& name : names) DropLocked(name);
}

void ChunkStore::DropAll() {
  const MutexLock lock(mutex_);
  while (!by_name_.empty()) DropLocked(by_name_.begin()->first);
}

void ChunkStore::DropQuoting(const v1::NoteEvent& event) {
  std::string prefix = OwnerPrefix(event.tenant(), event.owner());
  if (event.owner().has_space()) prefix.resize(sizeof(uint16_t) + event.tenant().size());
  const MutexLock lock(mutex_);
  for (auto next = by_name_.lower_bound(prefix);
       next != by_name_.end() && next->first.starts_with(prefix);) {
    const ChunkRecord& chunk = *(next++)->second->value;
    if (!chunk.words.empty() && MayQuote(chunk.words, event.words())) DropLocked(chunk.name);
  }
}

absl::Status ChunkStore::Drop(const std::string& tenant, const v1::ChunkName& name) {
  ASSIGN_OR_RETURN(const std::string key, NameOf(tenant, name));
  const MutexLock lock(mutex_);
  DropLocked(key);
  return absl::OkStatus();
}

void ChunkStore::DropOutdated(const std::string& note_key) {
  const MutexLock lock(mutex_);
  std::map<std::string, uint64_t> checksums;  // by the chunk's name
  for (auto link = links_.lower_bound({note_key, ""});
       link != links_.end() && link->first == note_key; ++link) {
    checksums[link->second] = by_name_.at(link->second)->value->links.at(note_key);
  }
  if (checksums.empty()) return;
  const std::optional<uint64_t> now =
      Unlocked(mutex_, [&] { return notes_->TextChecksum(note_key).value_or(std::nullopt); });
  for (const auto& [name, checksum] : checksums) {
    if (checksum != now) DropLocked(name);
  }
}

void ChunkStore::DropOwners(const std::set<std::string>& owners) {
  const MutexLock lock(mutex_);
  std::vector<std::string> names;
  for (const auto& [name, place] : by_name_) {
    if (owners.contains(OwnerHashIn(name))) names.push_back(name);
  }
  for (const auto& [key, name] : links_) {
    if (ParseNoteKey(key) && owners.contains(OwnerHashIn(key.substr(1)))) names.push_back(name);
  }
  for (const std::string& name : names) DropLocked(name);
}

absl::Status ChunkStore::Erase(const std::set<std::string>& owners, const Interrupt& interrupt) {
  const auto is_owners = [&, last = last_generation_.load()](const ChunkRecord* chunk) {
    return chunk->generation <= last && owners.contains(OwnerHashIn(chunk->name));
  };
  while (true) {
    DropOwners(owners);
    if (const MutexLock holding(held_mutex_); std::ranges::none_of(held_, is_owners)) break;
    RETURN_IF_ERROR(interrupt());
    absl::SleepFor(kInterruptPeriod);
  }
  return files_->Purge(Uninterrupted);
}

std::map<std::string, absl::Time> ChunkStore::LastWritesOfSessions() const {
  std::map<std::string, absl::Time> writes;
  const MutexLock lock(mutex_);
  for (const auto& [name, place] : by_name_) {
    for (const auto& [key, seconds] : place->value->links) {
      if (!ParseNoteKey(key)) writes[key] = std::max(writes[key], absl::FromUnixSeconds(seconds));
    }
  }
  return writes;
}

std::vector<std::string> ChunkStore::HotNotes(size_t most) const {
  std::vector<std::string> keys;
  std::set<std::string_view> seen;
  const MutexLock lock(mutex_);
  std::vector<FairLru<Handle>::Place> places;
  places.reserve(by_name_.size());
  for (const auto& [name, place] : by_name_) places.push_back(place);
  std::ranges::sort(places, std::greater(), [](const auto& place) { return place->used; });
  for (auto place = places.begin(); place != places.end() && keys.size() < most; ++place) {
    const auto& links = (*place)->value->links;
    if (!links.empty() && seen.insert(links.begin()->first).second)
      keys.push_back(links.begin()->first);
  }
  return keys;
}

bool ChunkStore::HasRoom() const { return usage().bytes < budget_ - budget_ / 10; }

ChunkStore::Usage ChunkStore::usage() const {
  const MutexLock lock(mutex_);
  Usage usage = usage_;
  usage.chunks = by_name_.size();
  usage.bytes = by_use_.size();
  const MutexLock holding(held_mutex_);
  usage.pinned = held_.size() - usage.chunks;
  return usage;
}

void ChunkStore::InsertLocked(const Handle& chunk) {
  DropLocked(chunk->name);
  by_name_[chunk->name] =
      by_use_.Add(std::string(ByteReader(chunk->name).Sized()), chunk, chunk->charge());
  for (const auto& [note_key, checksum] : chunk->links) links_.emplace(note_key, chunk->name);
  for (; by_use_.size() > budget_; ++usage_.evicted) DropLocked(by_use_.NextToGo()->value->name);
}

// `name` may point into what this erases, so only the first line reads it.
void ChunkStore::DropLocked(const std::string& name) {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) return;
  const Handle chunk = found->second->value;
  for (const auto& [note_key, checksum] : chunk->links) links_.erase({note_key, chunk->name});
  by_use_.Remove(found->second);
  by_name_.erase(found);
}

}  // namespace memshift
