#include "services/memory_store/notes/note_store.h"

#include "base/status.h"
#include "proto/limits.h"
#include "services/memory_store/notes/validation.h"
#include "services/memory_store/records/note_format.h"
#include "services/memory_store/search/metadata_filter.h"
#include "services/memory_store/search/ranking.h"

namespace memshift {
namespace {

constexpr size_t kDefaultPageSize = 100;
constexpr size_t kMostNotesLookedAt = 10000;  // for one page
constexpr size_t kDefaultHits = 10;
constexpr size_t kMaxPageBytes = 3 << 20;  // Under gRPC's default limit for a client.
constexpr size_t kMaxBatchGetBytes = 32 << 20;

absl::StatusOr<v1::Memory> ReadLive(const RecordReader& records, const NoteName& name) {
  ASSIGN_OR_RETURN(std::optional<v1::Memory> note, records.ReadNote(name));
  if (!note || HasExpired(*note)) return NoSuchNote(name.owner, name.id);
  return *std::move(note);
}

}  // namespace

absl::StatusOr<v1::Memory> NoteStore::Get(const std::string& tenant, const v1::Owner& owner,
                                          const std::string& id) const {
  RETURN_IF_ERROR(CheckNoteName(owner, id));
  ASSIGN_OR_RETURN(const auto reader, records_.Latest());
  return ReadLive(*reader, {tenant, owner, id});
}

absl::StatusOr<v1::BatchGetMemoriesResponse> NoteStore::BatchGet(
    const std::string& tenant, const v1::BatchGetMemoriesRequest& request) const {
  if (request.names_size() > kMaxBatchNotes) {
    return InvalidArgument("the batch names {} notes; the limit is {}", request.names_size(),
                           kMaxBatchNotes);
  }
  std::vector<NoteName> names;
  for (const v1::MemoryName& name : request.names()) {
    RETURN_IF_ERROR(CheckNoteName(name.owner(), name.id()));
    names.push_back({tenant, name.owner(), name.id()});
  }
  ASSIGN_OR_RETURN(const auto moment, records_.Snapshot());
  v1::BatchGetMemoriesResponse response;
  const auto missing = [&] {
    const NoteName& name = names[response.memories_size()];
    return NoSuchNote(name.owner, name.id);
  };
  size_t bytes = 0;
  RETURN_IF_ERROR(moment->ReadNotes(names, [&](size_t index, v1::Memory note) {
    if (index != response.memories_size() || HasExpired(note)) return missing();
    bytes += note.text().size() + note.metadata().size();
    *response.add_memories() = std::move(note);
    if (bytes <= kMaxBatchGetBytes) return absl::OkStatus();
    return InvalidArgument("the notes pass the limit of {} bytes together", kMaxBatchGetBytes);
  }));
  if (response.memories_size() < names.size()) return missing();
  return response;
}

absl::StatusOr<v1::ListMemoriesResponse> NoteStore::List(
    const std::string& tenant, const v1::ListMemoriesRequest& request) const {
  RETURN_IF_ERROR(CheckOwner(request.owner()));
  if (request.page_size() < 0) return InvalidArgument("the page size is negative");
  const size_t page_size = request.page_size() == 0
                               ? kDefaultPageSize
                               : std::min<size_t>(request.page_size(), kMaxBatchNotes);
  const std::string prefix = OwnerPrefix(tenant, request.owner());
  ASSIGN_OR_RETURN(const std::string first, DecodePageToken(prefix, request.page_token()));
  ASSIGN_OR_RETURN(auto filter, MetadataFilter::Parse(request.metadata_filter()));

  v1::ListMemoriesResponse page;
  size_t bytes = 0;
  size_t looked_at = 0;
  const auto add = [&](v1::Memory note) {
    const size_t size = note.ByteSizeLong();
    if (page.memories_size() == page_size || bytes + size > kMaxPageBytes ||
        looked_at++ == kMostNotesLookedAt) {
      page.set_next_page_token(EncodePageToken(prefix, note.id()));
      return false;
    }
    if (HasExpired(note) || !filter.Passes(note.metadata())) return true;
    bytes += size;
    *page.add_memories() = std::move(note);
    return true;
  };
  ASSIGN_OR_RETURN(const auto reader, records_.Latest());
  RETURN_IF_ERROR(reader->ListNotes({tenant, request.owner(), first}, add));
  if (page.memories().empty()) RETURN_IF_ERROR(filter.CheckOperators());
  return page;
}

absl::StatusOr<v1::SearchMemoriesResponse> NoteStore::Search(
    const std::string& tenant, const v1::SearchMemoriesRequest& request,
    const Interrupt& interrupt) const {
  RETURN_IF_ERROR(CheckOwner(request.owner()));
  if (request.query().size() > kMaxQueryBytes) {
    return InvalidArgument("the query has {} bytes; the limit is {}", request.query().size(),
                           kMaxQueryBytes);
  }
  if (request.limit() < 0 || request.limit() > kMaxBatchNotes) {
    return InvalidArgument("a search gives 1 to {} hits, not {}", kMaxBatchNotes, request.limit());
  }
  ASSIGN_OR_RETURN(const auto moment, records_.Snapshot());
  ASSIGN_OR_RETURN(auto filter, MetadataFilter::Parse(request.metadata_filter()));
  ASSIGN_OR_RETURN(std::vector<RankedNote> ranking,
                   ScoreNotes(*moment, {tenant, request.owner()}, request.query(), interrupt));
  const size_t limit = request.limit() == 0 ? kDefaultHits : request.limit();
  v1::SearchMemoriesResponse response;
  size_t bytes = 0;
  // A heap, since it is not known how many will be passed over.
  for (std::make_heap(ranking.begin(), ranking.end());
       !ranking.empty() && response.hits_size() < limit; ranking.pop_back()) {
    RETURN_IF_ERROR(interrupt());
    std::pop_heap(ranking.begin(), ranking.end());
    const RankedNote& ranked = ranking.back();
    absl::StatusOr<v1::Memory> note = ReadLive(*moment, {tenant, request.owner(), ranked.id});
    if (absl::IsNotFound(note.status())) continue;
    RETURN_IF_ERROR(note.status());
    if (!filter.Passes(note->metadata())) continue;
    bytes += note->ByteSizeLong();
    if (bytes > kMaxPageBytes) break;
    v1::SearchMemoriesResponse::Hit& hit = *response.add_hits();
    *hit.mutable_memory() = *std::move(note);
    hit.set_score(ranked.score);
  }
  if (response.hits().empty()) RETURN_IF_ERROR(filter.CheckOperators());
  return response;
}

absl::StatusOr<v1::GetUsageResponse> NoteStore::Usage(const std::string& tenant,
                                                      const v1::Owner& owner) const {
  if (owner.kind_case() != v1::Owner::KIND_NOT_SET) RETURN_IF_ERROR(CheckOwner(owner));
  ASSIGN_OR_RETURN(const auto reader, records_.Latest());
  ASSIGN_OR_RETURN(const Totals totals, reader->Usage({tenant, owner}));
  v1::GetUsageResponse usage;
  usage.set_notes(totals.notes);
  usage.set_bytes(totals.size);
  return usage;
}

absl::StatusOr<std::string> NoteStore::EncodingContext(const std::string& tenant) const {
  ASSIGN_OR_RETURN(const auto reader, records_.Latest());
  return reader->EncodingContext(tenant);
}

absl::StatusOr<std::optional<uint64_t>> NoteStore::TextChecksum(const std::string& note_key) const {
  const std::optional<NoteName> name = ParseNoteKey(note_key);
  if (!name) return std::nullopt;
  ASSIGN_OR_RETURN(const auto reader, records_.Latest());
  ASSIGN_OR_RETURN(const auto note, reader->ReadNote(*name));
  return note ? std::optional(Checksum(note->text())) : std::nullopt;
}

}  // namespace memshift
