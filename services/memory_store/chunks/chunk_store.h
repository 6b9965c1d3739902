#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/fair_lru.h"
#include "base/mutex.h"
#include "memshift/v1/chunk.pb.h"
#include "services/memory_store/chunks/chunk_files.h"
#include "services/memory_store/notes/note_store.h"

namespace memshift {

// The cache of chunks: which exist, which notes they hang on, and which goes next. Threads may
// share it. It must outlive its handles and drafts.
class ChunkStore {
 public:
  // Keeps a chunk's bytes readable, even after the chunk is replaced, evicted or dropped.
  using Handle = std::shared_ptr<const ChunkRecord>;

  // A chunk that is being written. Unless it is committed, its parts go when it does.
  class Draft {
   private:
    friend class ChunkStore;
    std::shared_ptr<ChunkRecord> chunk_;
    size_t part_count_ = 0;
  };

  struct Usage {
    int64_t chunks = 0;
    int64_t bytes = 0;   // As charged to the budget.
    int64_t pinned = 0;  // Chunks that are gone or unfinished, but still held by a stream.
    int64_t evicted = 0;
    int64_t damaged = 0;
  };

  // `notes` must outlive the store. Chunks whose note changed just before a crash are dropped.
  static absl::StatusOr<std::unique_ptr<ChunkStore>> Open(const ChunkFiles::Options& options,
                                                          const NoteStore* notes);
  ~ChunkStore();

  // A page is also linked to its SessionKey, with the Unix time of its write in place of a
  // checksum.
  absl::StatusOr<Draft> Begin(const std::string& tenant, const v1::ChunkHeader& header);
  absl::Status Append(Draft& draft, const v1::ChunkPart& part, const Interrupt& interrupt);
  absl::Status Commit(Draft draft);

  // The chunks as of one moment, with null for each that is missing. Counts as a use of them.
  absl::StatusOr<std::vector<Handle>> Find(const std::string& tenant,
                                           const v1::ReadChunksRequest& request);

  // Returns false, and drops the chunk, if the part is damaged.
  bool ReadPart(const Handle& chunk, int index, v1::ChunkPart& part);

  // Call after the note under this NoteKey is edited or deleted. Does not wait for the disk.
  // Keeping a chunk counts as a use of it.
  void DropLinked(const std::string& note_key, const std::set<std::string>& kept_digests = {});
  void DropAll();

  // The same if the note may have been put again since, and have new chunks.
  void DropOutdated(const std::string& note_key);

  // After a note's edit or delete: drops the chunks of text that requests brought, and that may
  // quote it. A user's note is looked for in their own, and a space's in all of its tenant.
  void DropQuoting(const v1::NoteEvent& event);

  absl::Status Drop(const std::string& tenant, const v1::ChunkName& name);

  // Drops the chunks of the owners with these hashes, and those that hang on their notes.
  void DropOwners(const std::set<std::string>& owners);
  // The same, but returns once no file has them. A stream that reads or writes one is waited for.
  absl::Status Erase(const std::set<std::string>& owners, const Interrupt& interrupt);

  // Returns once no file has a chunk that has been dropped, and that no stream holds.
  absl::Status Purge(const Interrupt& interrupt) { return files_->Purge(interrupt); }

  // Returns once a restart would find no chunk that has been dropped. Nothing may follow it.
  absl::Status Settle() { return files_->Settle(); }

  // By SessionKey.
  std::map<std::string, absl::Time> LastWritesOfSessions() const;

  // The keys of the notes whose chunks were used last, the latest first.
  std::vector<std::string> HotNotes(size_t most) const;

  // Whether a few more chunks would evict none.
  bool HasRoom() const;

  Usage usage() const;

 private:
  ChunkStore(std::unique_ptr<ChunkFiles> files, int64_t budget, const NoteStore* notes);

  std::shared_ptr<ChunkRecord> Hold(ChunkRecord chunk);
  absl::Status CheckLinks(const std::map<std::string, uint64_t>& links) const;
  void InsertLocked(const Handle& chunk) REQUIRES(mutex_);
  void DropLocked(const std::string& name) REQUIRES(mutex_);

  const std::unique_ptr<ChunkFiles> files_;
  const int64_t budget_;
  const NoteStore* const notes_;
  std::atomic<uint64_t> last_generation_ = 0;
  mutable Mutex held_mutex_;                                   // Taken last.
  std::set<const ChunkRecord*> held_ GUARDED_BY(held_mutex_);  // Records that exist, cached or not.
  bool closing_ = false;

  Mutex commit_mutex_;  // Keeps two writes of one chunk from losing each other's links.
  mutable Mutex mutex_;
  FairLru<Handle> by_use_ GUARDED_BY(mutex_);
  std::map<std::string, FairLru<Handle>::Place> by_name_ GUARDED_BY(mutex_);
  std::set<std::pair<std::string, std::string>> links_
      GUARDED_BY(mutex_);  // A note's key and a chunk's name.
  Usage usage_ GUARDED_BY(mutex_);
};

}  // namespace memshift
