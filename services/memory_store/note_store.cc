#include "services/memory_store/note_store.h"

#include "base/status.h"
#include "proto/limits.h"
#include "services/memory_store/database.h"
#include "services/memory_store/keys.h"
#include "services/memory_store/metadata_filter.h"
#include "services/memory_store/note_batch.h"
#include "services/memory_store/note_format.h"
#include "services/memory_store/validation.h"

namespace memshift {
namespace {

constexpr size_t kDefaultPageSize = 100;
constexpr size_t kMostNotesLookedAt = 10000;  // for one page
constexpr size_t kDefaultHits = 10;
constexpr size_t kMaxPageBytes = 3 << 20;  // Under gRPC's default limit for a client.
constexpr size_t kMaxBatchGetBytes = 32 << 20;

absl::StatusOr<v1::Memory> ReadNote(const RowReader& rows, const std::string& tenant,
                                    const v1::Owner& owner, const std::string& id) {
  RETURN_IF_ERROR(CheckNoteName(owner, id));
  ASSIGN_OR_RETURN(const auto value, rows.Get(NoteKey(OwnerPrefix(tenant, owner), id)));
  if (!value) return NoSuchNote(owner, id);
  ASSIGN_OR_RETURN(v1::Memory note, DecodeNote(*value, owner, id));
  if (HasExpired(note)) return NoSuchNote(owner, id);
  return note;
}

}  // namespace

absl::StatusOr<v1::Memory> NoteStore::Get(const std::string& tenant, const v1::Owner& owner,
                                          const std::string& id) const {
  return ReadNote(records_, tenant, owner, id);
}

absl::StatusOr<v1::BatchGetMemoriesResponse> NoteStore::BatchGet(
    const std::string& tenant, const v1::BatchGetMemoriesRequest& request) const {
  if (request.names_size() > kMaxBatchNotes) {
    return InvalidArgument("the batch names {} notes; the limit is {}", request.names_size(),
                           kMaxBatchNotes);
  }
  ASSIGN_OR_RETURN(const auto moment, records_.Snapshot());
  const RowReader& rows = *moment;
  std::vector<std::string> keys;
  for (const v1::MemoryName& name : request.names()) {
    RETURN_IF_ERROR(CheckNoteName(name.owner(), name.id()));
    keys.push_back(NoteKey(OwnerPrefix(tenant, name.owner()), name.id()));
  }
  RETURN_IF_ERROR(rows.Expect(keys));
  v1::BatchGetMemoriesResponse response;
  size_t bytes = 0;
  for (const v1::MemoryName& name : request.names()) {
    ASSIGN_OR_RETURN(v1::Memory note, ReadNote(rows, tenant, name.owner(), name.id()));
    bytes += note.text().size() + note.metadata().size();
    if (bytes > kMaxBatchGetBytes) {
      return InvalidArgument("the notes pass the limit of {} bytes together", kMaxBatchGetBytes);
    }
    *response.add_memories() = std::move(note);
  }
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
  const auto add = [&](std::string_view id, std::string_view value) -> absl::StatusOr<bool> {
    const size_t size = prefix.size() + id.size() + value.size();
    if (page.memories_size() == page_size || bytes + size > kMaxPageBytes ||
        looked_at++ == kMostNotesLookedAt) {
      page.set_next_page_token(EncodePageToken(prefix, id));
      return false;
    }
    ASSIGN_OR_RETURN(v1::Memory note, DecodeNote(value, request.owner(), id));
    if (HasExpired(note) || !filter.Passes(note.metadata())) return true;
    bytes += size;
    *page.add_memories() = std::move(note);
    return true;
  };
  RETURN_IF_ERROR(records_.Scan(NoteKey(prefix, ""), first, add));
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
  const RowReader& rows = *moment;
  ASSIGN_OR_RETURN(auto filter, MetadataFilter::Parse(request.metadata_filter()));
  ASSIGN_OR_RETURN(
      std::vector<RankedNote> ranking,
      ScoreNotes(rows, OwnerPrefix(tenant, request.owner()), request.query(), interrupt));
  const size_t limit = request.limit() == 0 ? kDefaultHits : request.limit();
  v1::SearchMemoriesResponse response;
  size_t bytes = 0;
  // A heap, since it is not known how many will be passed over.
  for (std::make_heap(ranking.begin(), ranking.end());
       !ranking.empty() && response.hits_size() < limit; ranking.pop_back()) {
    RETURN_IF_ERROR(interrupt());
    std::pop_heap(ranking.begin(), ranking.end());
    const RankedNote& ranked = ranking.back();
    absl::StatusOr<v1::Memory> note = ReadNote(rows, tenant, request.owner(), ranked.id);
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
  return ReadUsage(records_, tenant, owner);
}

absl::StatusOr<std::optional<uint64_t>> NoteStore::TextChecksum(const std::string& note_key) const {
  ASSIGN_OR_RETURN(const auto value, records_.Get(note_key));
  if (!value) return std::nullopt;
  ASSIGN_OR_RETURN(const v1::Memory note, DecodeNote(*value, {}, ""));
  return Checksum(note.text());
}

}  // namespace memshift
