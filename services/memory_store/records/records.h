// What a store must not lose: notes with their keyword index and usage, sessions' records, stored
// responses, the receipts of writes, tenants' encoding contexts, and the marks of erasures. It is
// kept in an embedded database or in PostgreSQL.
#pragma once

#include <atomic>
#include <bitset>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "base/status.h"
#include "services/memory_store/files/erasure_log.h"
#include "services/memory_store/records/keys.h"

namespace memshift {

inline constexpr absl::Duration kReceiptLife = absl::Hours(24);

// One atomic write. It names a note or a session once at most.
struct Changes {
  struct Note {
    NoteName name() const {
      return {tenant, (after ? after : before)->owner(), (after ? after : before)->id()};
    }

    std::string tenant;
    std::optional<v1::Memory> before;  // as it is stored
    std::optional<v1::Memory> after;
  };
  struct Session {
    NoteName name;
    std::optional<v1::SessionRecord> after;
  };

  std::vector<OwnerName> erased;  // All their notes go first. It takes every stripe.
  std::vector<Note> notes;
  std::vector<Session> sessions;
  std::vector<v1::StoredResponse> responses;  // new ones
  // The responses that have any of these links go. So do those that name a note which goes.
  std::vector<uint64_t> ended_links;
  std::map<std::string, std::string> receipts;  // by id; each lasts for kReceiptLife
  std::map<std::string, std::string> contexts;  // by tenant
  std::vector<LoggedErasure> erasures;          // to mark as applied
  std::optional<std::string> history;
  std::vector<v1::NoteEvent> events;  // for the watchers, once the rest is durable
};

// Those of `changes`, and those of the notes that it deletes.
std::vector<uint64_t> EndedLinks(const Changes& changes);

struct Totals {
  int64_t notes = 0;
  int64_t size = 0;
};

// A note that has a word.
struct Posting {
  std::string_view id;
  uint32_t count;  // of that word
  uint32_t words;  // of all its words
};

// For one thread. Expired notes and sessions are read like others, until they are deleted.
class RecordReader {
 public:
  // Returns whether to go on.
  template <typename Item>
  using Visitor = absl::FunctionRef<absl::StatusOr<bool>(Item)>;

  virtual ~RecordReader() = default;

  // Calls `take` for each that exists, in order, with its index.
  virtual absl::Status ReadNotes(
      std::span<const NoteName> names,
      absl::FunctionRef<absl::Status(size_t, v1::Memory)> take) const = 0;
  absl::StatusOr<std::optional<v1::Memory>> ReadNote(const NoteName& name) const;
  // These two go through an owner's in the byte order of their ids, from this id on.
  virtual absl::Status ListNotes(const NoteName& first, Visitor<v1::Memory> visit) const = 0;
  virtual absl::Status ListSessions(const NoteName& first,
                                    Visitor<v1::SessionRecord> visit) const = 0;

  // Of every tenant, with notes or sessions. One may come twice.
  virtual absl::StatusOr<std::vector<OwnerName>> Owners() const = 0;
  virtual absl::StatusOr<std::vector<OwnerName>> Spaces(const std::string& tenant) const = 0;

  // In bytes of text and metadata. An owner that is unset stands for the tenant.
  virtual absl::StatusOr<Totals> Usage(const OwnerName& owner) const = 0;
  // In words.
  virtual absl::StatusOr<Totals> Indexed(const OwnerName& owner) const = 0;
  // `term` is one of CountTerms.
  virtual absl::Status ListPostings(const OwnerName& owner, uint64_t term,
                                    Visitor<Posting> visit) const = 0;

  virtual absl::StatusOr<std::optional<std::string>> Receipt(const std::string& id) const = 0;
  virtual absl::StatusOr<std::optional<v1::StoredResponse>> Response(
      const std::string& id) const = 0;
  virtual absl::StatusOr<std::string> EncodingContext(const std::string& tenant) const = 0;
  virtual absl::StatusOr<std::vector<LoggedErasure>> Erasures() const = 0;
  // A random id: a backup has its source's, and a restore begins another. It is kFirstHistory for
  // records from before they had one, and empty for those that have never been used.
  virtual absl::StatusOr<std::string> History() const = 0;

  // Hands on everything, as writes of a few megabytes each. Not for Records::Latest.
  using TakeChanges = absl::FunctionRef<absl::Status(const Changes&)>;
  virtual absl::Status Export(TakeChanges take) const = 0;
};

// Holds some stripes against every other writer until it is destroyed.
class Transaction : public RecordReader {
 public:
  // Call once, last. Returns when the changes are durable, and `on_change` has had their events.
  virtual absl::Status Commit(const Changes& changes) = 0;
};

// Each key falls into a stripe, which has a write lock and a share of its owner's totals, so that
// one owner's puts can share a disk sync.
using Stripes = std::bitset<256>;
Stripes StripesOf(const std::vector<std::string>& keys);

using OnChange = std::function<void(v1::NoteEvent)>;

// Threads may share it, but each holds one reader or transaction at a time.
class Records {
 public:
  virtual ~Records() = default;

  // The first sees the records as they are at each call, and the second as of one moment.
  virtual absl::StatusOr<std::unique_ptr<RecordReader>> Latest() const = 0;
  virtual absl::StatusOr<std::unique_ptr<RecordReader>> Snapshot() const = 0;
  virtual absl::StatusOr<std::unique_ptr<Transaction>> Begin(const Stripes& stripes) = 0;

  // Deletes the sessions, responses and receipts whose time has come, and hands on batches of the
  // notes whose time has, for `delete_notes` to delete. One thread at a time.
  virtual absl::Status Expire(
      absl::Time now, absl::FunctionRef<absl::Status(std::span<const NoteName>)> delete_notes) = 0;

  // Rewrites the files that have held these owners' deleted records, or anybody's if there are
  // none, as far as it can.
  virtual absl::Status Purge(std::span<const OwnerName> owners) = 0;
  // The same for anybody's, if a note was edited or deleted since the last time.
  virtual absl::Status Scrub(std::atomic<bool>& /*stopping*/) { return absl::OkStatus(); }
  // Makes an embedded database of the records as of one moment, in a new folder.
  virtual absl::Status Checkpoint(const std::string& path) const = 0;
};

// Gathers the batches of an export.
class ExportBatch : public Changes {
 public:
  explicit ExportBatch(RecordReader::TakeChanges take) : take_(take) {}

  // Call after adding about so many bytes.
  absl::Status Grew(size_t bytes);
  absl::Status Flush();

 private:
  const RecordReader::TakeChanges take_;
  size_t bytes_ = 0;
};

}  // namespace memshift
