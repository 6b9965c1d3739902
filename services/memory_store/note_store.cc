#include "services/memory_store/note_store.h"

#include <google/protobuf/util/time_util.h>
#include <rocksdb/cache.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/snapshot.h>
#include <rocksdb/table.h>

#include <map>
#include <set>

#include "absl/random/random.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "proto/limits.h"
#include "services/memory_store/database.h"
#include "services/memory_store/keys.h"
#include "services/memory_store/keyword_index.h"
#include "services/memory_store/note_format.h"
#include "services/memory_store/validation.h"

namespace memshift {
namespace {

using google::protobuf::util::TimeUtil;

constexpr size_t kDefaultPageSize = 100;
constexpr size_t kDefaultHits = 10;
constexpr size_t kMaxPageBytes = 3 << 20;  // Under gRPC's default limit for a client.
constexpr size_t kMaxBatchGetBytes = 32 << 20;

std::string RandomId() {
  thread_local absl::BitGen random;
  return fmt::format("{:016x}{:016x}", absl::Uniform<uint64_t>(random),
                     absl::Uniform<uint64_t>(random));
}

absl::StatusOr<v1::Memory> ReadNote(const RowReader& rows, const std::string& tenant,
                                    const v1::Owner& owner, const std::string& id) {
  RETURN_IF_ERROR(CheckNoteName(owner, id));
  ASSIGN_OR_RETURN(const auto value, rows.Get(NoteKey(OwnerPrefix(tenant, owner), id)));
  if (value) return DecodeNote(*value, owner, id);
  return owner.has_space() ? NotFound("space '{}' has no note '{}'", owner.space(), id)
                           : NotFound("user '{}' has no note '{}'", owner.user(), id);
}

// Completes `note` as it is to be stored over `old`, which may be null.
v1::PutOutcome Settle(v1::Memory& note, const v1::Memory* old) {
  note.set_etag(NoteEtag(note));
  const auto now = TimeUtil::MicrosecondsToTimestamp(absl::ToUnixMicros(absl::Now()));
  if (!note.has_create_time()) *note.mutable_create_time() = old ? old->create_time() : now;
  const bool same = old && old->etag() == note.etag() && old->create_time() == note.create_time();
  if (!note.has_update_time()) *note.mutable_update_time() = same ? old->update_time() : now;
  if (!old) return v1::PUT_OUTCOME_CREATED;
  return same && old->update_time() == note.update_time() ? v1::PUT_OUTCOME_UNCHANGED
                                                          : v1::PUT_OUTCOME_UPDATED;
}

v1::NoteEvent Event(v1::NoteEvent::Kind kind, const std::string& tenant, const v1::Memory& note,
                    bool encode) {
  v1::NoteEvent event;
  event.set_kind(kind);
  event.set_tenant(tenant);
  *event.mutable_owner() = note.owner();
  event.set_id(note.id());
  event.set_encode(encode);
  return event;
}

absl::Status WriteSynced(rocksdb::DB& db, rocksdb::WriteBatch& batch) {
  rocksdb::WriteOptions options;
  options.sync = true;
  return batch.Count() == 0 ? absl::OkStatus() : WriteRows(db, options, batch);
}

// What one batch does to one note, which it may name several times.
struct NoteUpdate {
  const v1::Memory* latest = nullptr;
  bool existed = false;
  bool changed = false;
  bool text_changed = false;
};

}  // namespace

absl::StatusOr<std::unique_ptr<NoteStore>> NoteStore::Open(Options options) {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::NewLRUCache(32 << 20, /*num_shard_bits=*/2);
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.checksum = rocksdb::kXXH3;
  rocksdb::Options rocks;
  if (options.env) rocks.env = options.env;
  rocks.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  rocks.compression = options.compress ? rocksdb::kLZ4Compression : rocksdb::kNoCompression;
  rocks.write_buffer_size = 16 << 20;
  rocks.level_compaction_dynamic_level_bytes = true;
  ASSIGN_OR_RETURN(auto db, OpenDatabase(options.path, rocks));
  return std::unique_ptr<NoteStore>(new NoteStore(std::move(options), std::move(db)));
}

NoteStore::NoteStore(Options options, std::unique_ptr<rocksdb::DB> db)
    : options_(std::move(options)), db_(std::move(db)) {}

NoteStore::~NoteStore() = default;

absl::StatusOr<std::vector<absl::StatusOr<v1::PutMemoryResponse>>> NoteStore::Put(
    const std::string& tenant, std::vector<v1::Memory> notes, bool encode,
    const Interrupt& interrupt) {
  std::vector<absl::StatusOr<v1::PutMemoryResponse>> results;
  std::set<uint8_t> stripes;
  for (v1::Memory& note : notes) {
    if (const absl::Status status = PrepareNote(note); !status.ok()) {
      results.emplace_back(status);
      continue;
    }
    if (note.id().empty()) note.set_id(RandomId());
    stripes.insert(StripeOf(NoteKey(OwnerPrefix(tenant, note.owner()), note.id())));
    *results.emplace_back(v1::PutMemoryResponse())->mutable_memory() = std::move(note);
  }
  std::vector<std::unique_lock<std::mutex>> locks;
  locks.reserve(stripes.size());
  for (const uint8_t stripe : stripes) locks.emplace_back(stripes_[stripe]);

  const RowReader rows(*db_);
  std::map<std::string, NoteUpdate> updates;
  std::vector<v1::NoteEvent> events;
  for (absl::StatusOr<v1::PutMemoryResponse>& result : results) {
    if (!result.ok()) continue;
    v1::Memory& note = *result->mutable_memory();
    const std::string key = NoteKey(OwnerPrefix(tenant, note.owner()), note.id());
    NoteUpdate& update = updates[key];
    const v1::Memory* old = update.latest;
    v1::Memory stored;
    if (!old) {
      ASSIGN_OR_RETURN(const auto value, rows.Get(key));
      if (value) {
        ASSIGN_OR_RETURN(stored, DecodeNote(*value, note.owner(), note.id()));
        old = &stored;
        update.existed = true;
      }
    }
    result->set_outcome(Settle(note, old));
    update.latest = &note;
    update.changed |= result->outcome() != v1::PUT_OUTCOME_UNCHANGED;
    if (old && old->text() == note.text()) continue;
    update.text_changed = true;
    events.push_back(Event(old ? v1::NoteEvent::KIND_EDITED : v1::NoteEvent::KIND_CREATED, tenant,
                           note, encode));
  }

  rocksdb::WriteBatch batch;
  IndexUpdate index(rows, batch);
  for (const auto& [key, update] : updates) {
    RETURN_IF_ERROR(interrupt());
    const v1::Memory& note = *update.latest;
    if (update.changed) RETURN_IF_ERROR(FromRocks(batch.Put(key, EncodeNote(note))));
    if (!update.text_changed) continue;
    const std::string prefix = OwnerPrefix(tenant, note.owner());
    if (update.existed) RETURN_IF_ERROR(index.Remove(prefix, note.id()));
    RETURN_IF_ERROR(index.Add(prefix, note.id(), note.text()));
  }
  RETURN_IF_ERROR(index.Finish());
  RETURN_IF_ERROR(WriteSynced(*db_, batch));
  for (v1::NoteEvent& event : events) options_.on_change(std::move(event));
  return results;
}

absl::Status NoteStore::Delete(const std::string& tenant, const v1::Owner& owner,
                               const std::string& id, const Interrupt& interrupt) {
  RETURN_IF_ERROR(CheckNoteName(owner, id));
  const std::string prefix = OwnerPrefix(tenant, owner);
  const std::string key = NoteKey(prefix, id);
  const std::lock_guard lock(stripes_[StripeOf(key)]);
  RETURN_IF_ERROR(interrupt());
  const RowReader rows(*db_);
  ASSIGN_OR_RETURN(const v1::Memory note, ReadNote(rows, tenant, owner, id));

  rocksdb::WriteBatch batch;
  RETURN_IF_ERROR(FromRocks(batch.Delete(key)));
  IndexUpdate index(rows, batch);
  RETURN_IF_ERROR(index.Remove(prefix, id));
  RETURN_IF_ERROR(index.Finish());
  RETURN_IF_ERROR(WriteSynced(*db_, batch));
  options_.on_change(Event(v1::NoteEvent::KIND_DELETED, tenant, note, /*encode=*/false));
  return absl::OkStatus();
}

absl::StatusOr<v1::Memory> NoteStore::Get(const std::string& tenant, const v1::Owner& owner,
                                          const std::string& id) const {
  return ReadNote(RowReader(*db_), tenant, owner, id);
}

absl::StatusOr<v1::BatchGetMemoriesResponse> NoteStore::BatchGet(
    const std::string& tenant, const v1::BatchGetMemoriesRequest& request) const {
  if (request.names_size() > kMaxBatchNotes) {
    return InvalidArgument("the batch names {} notes; the limit is {}", request.names_size(),
                           kMaxBatchNotes);
  }
  rocksdb::ManagedSnapshot moment(db_.get());
  const RowReader rows(*db_, moment.snapshot());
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

  v1::ListMemoriesResponse page;
  size_t bytes = 0;
  const auto add = [&](std::string_view id, std::string_view value) -> absl::StatusOr<bool> {
    bytes += prefix.size() + id.size() + value.size();
    if (page.memories_size() == page_size || bytes > kMaxPageBytes) {
      page.set_next_page_token(EncodePageToken(prefix, id));
      return false;
    }
    ASSIGN_OR_RETURN(*page.add_memories(), DecodeNote(value, request.owner(), id));
    return true;
  };
  RETURN_IF_ERROR(RowReader(*db_).Scan(NoteKey(prefix, ""), first, add));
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
  rocksdb::ManagedSnapshot moment(db_.get());
  const RowReader rows(*db_, moment.snapshot());
  ASSIGN_OR_RETURN(const auto ranking,
                   RankNotes(rows, OwnerPrefix(tenant, request.owner()), request.query(),
                             request.limit() == 0 ? kDefaultHits : request.limit(), interrupt));
  v1::SearchMemoriesResponse response;
  size_t bytes = 0;
  for (const RankedNote& ranked : ranking) {
    ASSIGN_OR_RETURN(v1::Memory note, ReadNote(rows, tenant, request.owner(), ranked.id));
    bytes += note.ByteSizeLong();
    if (bytes > kMaxPageBytes) break;
    v1::SearchMemoriesResponse::Hit& hit = *response.add_hits();
    *hit.mutable_memory() = std::move(note);
    hit.set_score(ranked.score);
  }
  return response;
}

absl::StatusOr<std::optional<uint64_t>> NoteStore::TextChecksum(const std::string& note_key) const {
  ASSIGN_OR_RETURN(const auto value, RowReader(*db_).Get(note_key));
  if (!value) return std::nullopt;
  ASSIGN_OR_RETURN(const v1::Memory note, DecodeNote(*value, {}, ""));
  return Checksum(note.text());
}

}  // namespace memshift
