// What NoteStore does to whole owners and whole databases.
#include <rocksdb/utilities/checkpoint.h>

#include "absl/time/clock.h"
#include "base/status.h"
#include "services/memory_store/note_batch.h"
#include "services/memory_store/note_format.h"
#include "services/memory_store/note_store.h"
#include "services/memory_store/validation.h"

namespace memshift {

absl::StatusOr<int64_t> NoteStore::Erase(const std::string& tenant, const v1::Owner& owner,
                                         const std::string& erasure) {
  RETURN_IF_ERROR(CheckOwner(owner));
  const std::vector<std::unique_lock<std::mutex>> locks(stripes_.begin(), stripes_.end());
  NoteBatch batch(*db_);
  ASSIGN_OR_RETURN(const int64_t notes, batch.RemoveOwner(tenant, owner));
  RETURN_IF_ERROR(FromRocks(batch.rows().Put(ErasureKey(erasure), "")));
  RETURN_IF_ERROR(batch.Write());
  return notes;
}

absl::Status NoteStore::Purge(const std::string& tenant, const v1::Owner& owner) {
  // A compaction keeps what an earlier read can still see.
  const uint64_t now = db_->GetLatestSequenceNumber();
  for (uint64_t oldest = 0;
       db_->GetIntProperty(rocksdb::DB::Properties::kOldestSnapshotSequence, &oldest) &&
       oldest != 0 && oldest < now;) {
    absl::SleepFor(absl::Milliseconds(10));
  }
  RETURN_IF_ERROR(FromRocks(db_->Flush({})));
  rocksdb::CompactRangeOptions options;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  std::vector<std::string> prefixes = PrefixesOf(tenant, owner);
  prefixes.emplace_back(kExpiryPrefix);
  for (const std::string& prefix : prefixes) {
    const std::string end = PrefixEnd(prefix);
    const rocksdb::Slice range[] = {prefix, end};
    RETURN_IF_ERROR(FromRocks(db_->CompactRange(options, &range[0], &range[1])));
  }
  return ShedOldFiles(*db_);
}

absl::StatusOr<int> NoteStore::Replay(const std::vector<LoggedErasure>& log) {
  const RowReader rows(*db_);
  std::map<std::string, std::string> due;  // an erasure, by its owner's hash
  NoteBatch marks(*db_);
  for (const LoggedErasure& erasure : log) {
    ASSIGN_OR_RETURN(const auto mark, rows.Get(ErasureKey(erasure.id)));
    if (mark) continue;
    due[erasure.owner_hash] = erasure.id;
    RETURN_IF_ERROR(FromRocks(marks.rows().Put(ErasureKey(erasure.id), "")));
  }
  // From one owner's first note to the next one's.
  for (std::string from; !due.empty();) {
    std::optional<NoteName> name;
    RETURN_IF_ERROR(rows.Scan("n", from, [&](std::string_view key, std::string_view) {
      name = ParseNoteKey("n" + std::string(key));
      return false;
    }));
    if (!name) break;
    const std::string prefix = OwnerPrefix(name->tenant, name->owner);
    from = PrefixEnd(prefix);
    if (const auto found = due.find(OwnerHash(prefix)); found != due.end()) {
      RETURN_IF_ERROR(Erase(name->tenant, name->owner, found->second).status());
    }
  }
  // The whole database, since it may also hold notes that were deleted before their owner's
  // erasure.
  if (!due.empty()) {
    rocksdb::CompactRangeOptions options;
    options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
    RETURN_IF_ERROR(FromRocks(db_->CompactRange(options, nullptr, nullptr)));
    RETURN_IF_ERROR(ShedOldFiles(*db_));
  }
  const int count = marks.rows().Count();
  RETURN_IF_ERROR(marks.Write());
  return count;
}

absl::Status NoteStore::Checkpoint(const std::string& path) const {
  rocksdb::Checkpoint* made = nullptr;
  RETURN_IF_ERROR(FromRocks(rocksdb::Checkpoint::Create(db_.get(), &made)));
  return FromRocks(std::unique_ptr<rocksdb::Checkpoint>(made)->CreateCheckpoint(path));
}

absl::StatusOr<int64_t> NoteStore::Verify() const {
  RETURN_IF_ERROR(FromRocks(db_->VerifyChecksum()));
  const RowReader rows(*db_);
  std::map<std::string, int64_t> by_tenant;
  const auto check = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
    const std::optional<NoteName> name = ParseNoteKey("n" + std::string(key));
    if (!name) return DataLoss("a note's key is damaged");
    ASSIGN_OR_RETURN(const v1::Memory note, DecodeNote(value, name->owner, name->id));
    ASSIGN_OR_RETURN(
        const auto terms,
        rows.Get(IndexKeys(OwnerPrefix(name->tenant, name->owner)).TermList(name->id)));
    if (note.etag() != NoteEtag(note))
      return DataLoss("note '{}' does not match its etag", name->id);
    if (!terms) return DataLoss("note '{}' is missing from the keyword index", name->id);
    ++by_tenant[name->tenant];
    return true;
  };
  RETURN_IF_ERROR(rows.Scan("n", "", check));
  int64_t total = 0;
  for (const auto& [tenant, notes] : by_tenant) {
    ASSIGN_OR_RETURN(const auto usage, Usage(tenant, {}));
    if (usage.notes() != notes)
      return DataLoss("tenant '{}' has {} of its {} notes", tenant, notes, usage.notes());
    total += notes;
  }
  return total;
}

}  // namespace memshift
