#include "services/memory_store/records/embedded/embedded_records.h"

#include <rocksdb/snapshot.h>
#include <rocksdb/utilities/checkpoint.h>
#include <spdlog/spdlog.h>

#include <list>

#include "proto/limits.h"
#include "services/memory_store/records/bytes.h"
#include "services/memory_store/records/embedded/note_files.h"
#include "services/memory_store/records/embedded/row_batch.h"
#include "services/memory_store/records/note_format.h"

namespace memshift {
namespace {

// A put that was checked just before its note's time may be written this much later.
constexpr int64_t kSweepOverlapSeconds = 600;

class RocksTransaction final : public Transaction {
 public:
  // `held` is its stripes or its snapshot.
  RocksTransaction(NoteFiles& files, const OnChange& on_change, RowReader rows,
                   std::shared_ptr<void> held = nullptr)
      : files_(files), on_change_(on_change), rows_(std::move(rows)), held_(std::move(held)) {}

  absl::Status ReadNotes(std::span<const NoteName> names,
                         absl::FunctionRef<absl::Status(size_t, v1::Memory)> take) const override {
    for (size_t i = 0; i < names.size(); ++i) {
      ASSIGN_OR_RETURN(const auto value, rows_.Get(names[i].key()));
      if (!value) continue;
      ASSIGN_OR_RETURN(v1::Memory note, DecodeNote(*value, names[i].owner, names[i].id));
      RETURN_IF_ERROR(take(i, std::move(note)));
    }
    return absl::OkStatus();
  }

  absl::Status ListNotes(const NoteName& first, Visitor<v1::Memory> visit) const override {
    const auto decode = [&](std::string_view id, std::string_view value) -> absl::StatusOr<bool> {
      ASSIGN_OR_RETURN(v1::Memory note, DecodeNote(value, first.owner, id));
      return visit(std::move(note));
    };
    return rows_.Scan(NoteKey(OwnerPrefix(first.tenant, first.owner), ""), first.id, decode);
  }

  absl::Status ListSessions(const NoteName& first,
                            Visitor<v1::SessionRecord> visit) const override {
    const auto decode = [&](std::string_view, std::string_view value) -> absl::StatusOr<bool> {
      ASSIGN_OR_RETURN(v1::SessionRecord record, DecodeSession(value));
      return visit(std::move(record));
    };
    return rows_.Scan(SessionRecordKey(OwnerPrefix(first.tenant, first.owner), ""), first.id,
                      decode);
  }

  absl::StatusOr<std::vector<OwnerName>> Owners() const override {
    std::vector<OwnerName> owners;
    RETURN_IF_ERROR(AddOwners(NoteKey("", ""), "", owners));
    RETURN_IF_ERROR(AddOwners(SessionRecordKey("", ""), "", owners));
    return owners;
  }

  absl::StatusOr<std::vector<OwnerName>> Spaces(const std::string& tenant) const override {
    v1::Owner unnamed;
    unnamed.set_space("");
    std::string start = OwnerPrefix(tenant, unnamed);
    start.resize(start.size() - sizeof(uint16_t));
    std::vector<OwnerName> spaces;
    RETURN_IF_ERROR(AddOwners(NoteKey("", ""), start, spaces));
    return spaces;
  }

  absl::StatusOr<Totals> Usage(const OwnerName& name) const override {
    return SumTotals(rows_, UsagePrefix(name.tenant, name.owner));
  }

  absl::StatusOr<Totals> Indexed(const OwnerName& name) const override {
    return SumTotals(rows_, IndexKeys(name.prefix()).TotalsPrefix());
  }

  absl::Status ListPostings(const OwnerName& name, uint64_t term,
                            Visitor<Posting> visit) const override {
    return rows_.Scan(
        IndexKeys(name.prefix()).Posting(term, ""), "",
        [&](std::string_view id, std::string_view value) {
          ByteReader posting(value);
          return visit({id, posting.Integer<uint32_t>(), posting.Integer<uint32_t>()});
        });
  }

  absl::StatusOr<std::optional<std::string>> Receipt(const std::string& id) const override {
    return rows_.Get(ReceiptKey(id));
  }

  absl::StatusOr<std::optional<v1::StoredResponse>> Response(const std::string& id) const override {
    ASSIGN_OR_RETURN(const auto value, rows_.Get(ResponseKey(id)));
    if (!value) return std::nullopt;
    return DecodeResponse(*value);
  }

  absl::StatusOr<std::string> EncodingContext(const std::string& tenant) const override {
    ASSIGN_OR_RETURN(const auto value, rows_.Get(EncodingContextKey(tenant)));
    return value ? DecodeContext(*value) : "";
  }

  absl::StatusOr<std::vector<LoggedErasure>> Erasures() const override {
    std::vector<LoggedErasure> erasures;
    RETURN_IF_ERROR(rows_.Scan(ErasureKey(""), "", [&](std::string_view id, std::string_view hash) {
      erasures.push_back({std::string(id), std::string(hash)});
      return true;
    }));
    return erasures;
  }

  absl::StatusOr<std::string> History() const override {
    ASSIGN_OR_RETURN(auto history, rows_.Get(kHistoryKey));
    if (history) return *history;
    RETURN_IF_ERROR(rows_.Scan("", "", [&](std::string_view key, std::string_view) {
      if (key != kTermsVersionKey) history = kFirstHistory;
      return !history;
    }));
    return history.value_or("");
  }

  absl::Status Export(TakeChanges take) const override {
    ExportBatch batch(take);
    RETURN_IF_ERROR(rows_.Scan(
        "", "", [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
          RETURN_IF_ERROR(DecodeRow(key, value, batch));
          return true;
        }));
    ASSIGN_OR_RETURN(batch.history, History());
    return batch.Flush();
  }

  absl::Status Commit(const Changes& changes) override {
    ASSIGN_OR_RETURN(rocksdb::WriteBatch batch, RowsOf(changes, rows_));
    const bool outdates =
        !changes.ended_links.empty() || std::ranges::any_of(changes.notes, [](const auto& note) {
          return note.before.has_value();
        });
    if (batch.Count() > 0) RETURN_IF_ERROR(files_.Commit(batch, outdates));
    for (const v1::NoteEvent& event : changes.events) on_change_(event);
    return absl::OkStatus();
  }

 private:
  // Of the rows of one kind whose owners' prefixes begin with `start`. It goes from one owner's
  // first row to the next one's.
  absl::Status AddOwners(const std::string& kind, const std::string& start,
                         std::vector<OwnerName>& owners) const {
    for (std::string from = start;; from = PrefixEnd(owners.back().prefix())) {
      std::optional<NoteName> name;
      RETURN_IF_ERROR(rows_.Scan(kind, from, [&](std::string_view key, std::string_view) {
        if (key.starts_with(start)) name = ParseNoteKey(NoteKey("", key));
        return false;
      }));
      if (!name) return absl::OkStatus();
      owners.push_back({name->tenant, name->owner});
    }
  }

  NoteFiles& files_;
  const OnChange& on_change_;
  const RowReader rows_;
  const std::shared_ptr<void> held_;
};

class EmbeddedRecords final : public Records {
 public:
  EmbeddedRecords(std::unique_ptr<NoteFiles> files, OnChange on_change)
      : files_(std::move(files)), on_change_(std::move(on_change)) {}

  absl::StatusOr<std::unique_ptr<RecordReader>> Latest() const override {
    return std::make_unique<RocksTransaction>(*files_, on_change_, rows_);
  }

  absl::StatusOr<std::unique_ptr<RecordReader>> Snapshot() const override {
    ASSIGN_OR_RETURN(const DbHandle db, files_->database().ForReading());
    const auto moment = std::make_shared<rocksdb::ManagedSnapshot>(db.get());
    return std::make_unique<RocksTransaction>(*files_, on_change_,
                                              RowReader(db, moment->snapshot()), moment);
  }

  absl::StatusOr<std::unique_ptr<Transaction>> Begin(const Stripes& stripes) override {
    return std::make_unique<RocksTransaction>(*files_, on_change_, rows_, Lock(stripes));
  }

  absl::Status Expire(
      absl::Time now,
      absl::FunctionRef<absl::Status(std::span<const NoteName>)> delete_notes) override {
    const std::string end = ExpiryKey(absl::ToUnixSeconds(now) + 1, "");
    for (std::string from = ExpiryKey(swept_until_, ""); !from.empty();) {
      std::vector<std::string> due;
      RETURN_IF_ERROR(
          rows_.Scan(kExpiryPrefix, from.substr(1), [&](std::string_view rest, std::string_view) {
            std::string key = kExpiryPrefix + std::string(rest);
            if (key >= end) return false;
            due.push_back(std::move(key));
            return due.size() < kMaxBatchNotes;
          }));
      ASSIGN_OR_RETURN(const std::vector<NoteName> notes, DeleteAllButNotes(due));
      if (!due.empty()) RETURN_IF_ERROR(delete_notes(notes));
      from = due.size() == kMaxBatchNotes ? due.back() + '\0' : "";
    }
    swept_until_ = absl::ToUnixSeconds(std::min(now, absl::Now())) - kSweepOverlapSeconds;
    return absl::OkStatus();
  }

  absl::Status Purge(std::span<const OwnerName> owners) override {
    std::vector<std::string> prefixes{owners.empty() ? "" : kExpiryPrefix};
    if (!owners.empty()) prefixes.push_back(ResponseKey(""));
    for (const OwnerName& owner : owners) {
      std::ranges::copy(PrefixesOf(owner), std::back_inserter(prefixes));
      prefixes.push_back(SessionRecordKey(owner.prefix(), ""));
    }
    return files_->Purge(prefixes, nullptr);
  }

  absl::Status Scrub(std::atomic<bool>& stopping) override { return files_->Scrub(stopping); }

  absl::Status Checkpoint(const std::string& path) const override {
    ASSIGN_OR_RETURN(const DbHandle db, files_->database().ForWriting());
    rocksdb::Checkpoint* made = nullptr;
    RETURN_IF_ERROR(FromRocks(rocksdb::Checkpoint::Create(db.get(), &made)));
    return FromRocks(std::unique_ptr<rocksdb::Checkpoint>(made)->CreateCheckpoint(path));
  }

  // Call before any other write. It can be repeated, so a crash loses nothing.
  absl::Status UpdateTerms() {
    constexpr char kVersion[] = "2";
    ASSIGN_OR_RETURN(const auto version, rows_.Get(kTermsVersionKey));
    if (version == kVersion) return absl::OkStatus();
    const auto reindex = [&](const Changes& some) {
      ASSIGN_OR_RETURN(rocksdb::WriteBatch batch, NewIndexRowsOf(some.notes, rows_));
      return batch.Count() > 0 ? files_->Commit(batch, /*outdates_a_note=*/false)
                               : absl::OkStatus();
    };
    ExportBatch notes(reindex);
    RETURN_IF_ERROR(
        rows_.Scan(NoteKey("", ""), "",
                   [&](std::string_view rest, std::string_view value) -> absl::StatusOr<bool> {
                     RETURN_IF_ERROR(DecodeRow(NoteKey("", rest), value, notes));
                     return true;
                   }));
    RETURN_IF_ERROR(notes.Flush());
    rocksdb::WriteBatch done;
    RETURN_IF_ERROR(FromRocks(done.Put(kTermsVersionKey, kVersion)));
    return files_->Commit(done, /*outdates_a_note=*/false);
  }

 private:
  // Writers that share a stripe go in the order of their coming.
  std::shared_ptr<void> Lock(const Stripes& stripes) {
    const MutexLock lock(mutex_);
    const auto own = writers_.insert(writers_.end(), stripes);
    mutex_.Await([&]() REQUIRES(mutex_) {
      return std::none_of(writers_.begin(), own,
                          [&](const Stripes& other) { return (other & stripes).any(); });
    });
    return {nullptr, [this, own](void*) {
              const MutexLock leaving(mutex_);
              writers_.erase(own);
            }};
  }

  // Returns the notes that these expiries name.
  absl::StatusOr<std::vector<NoteName>> DeleteAllButNotes(
      const std::vector<std::string>& expiries) {
    std::vector<NoteName> notes;
    rocksdb::WriteBatch batch;
    bool has_text = false;
    const auto lock = Lock(expiries.empty() ? Stripes() : ~Stripes());
    for (const std::string& expiry : expiries) {
      // What was written again since the scan has lost this row.
      ASSIGN_OR_RETURN(const auto still_due, rows_.Get(expiry));
      const std::string key = expiry.substr(ExpiryKey(0, "").size());
      if (const auto name = ParseNoteKey(key)) {
        notes.push_back(*name);
      } else if (still_due) {
        RETURN_IF_ERROR(FromRocks(batch.Delete(expiry)));
        RETURN_IF_ERROR(FromRocks(batch.Delete(key)));
        has_text |= key.starts_with(ResponseKey(""));
      }
    }
    if (batch.Count() > 0) RETURN_IF_ERROR(files_->Commit(batch, has_text));
    return notes;
  }

  const std::unique_ptr<NoteFiles> files_;
  const OnChange on_change_;
  const RowReader rows_{files_->database()};
  int64_t swept_until_ = 0;  // in Unix seconds; saves walking over deleted expiries
  Mutex mutex_;
  std::list<Stripes> writers_ GUARDED_BY(mutex_);
};

}  // namespace

absl::StatusOr<std::unique_ptr<Records>> OpenEmbeddedRecords(const EmbeddedOptions& options) {
  auto files = std::make_unique<NoteFiles>(options);
  RETURN_IF_ERROR(files->Open());
  auto records = std::make_unique<EmbeddedRecords>(std::move(files), options.on_change);
  if (const absl::Status status = options.read_only ? absl::OkStatus() : records->UpdateTerms();
      !status.ok()) {
    spdlog::warn("search may miss accented words until a later start updates its index: {}",
                 Message(status));
  }
  return records;
}

}  // namespace memshift
