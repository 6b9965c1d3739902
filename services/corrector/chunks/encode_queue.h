#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <string>
#include <thread>

#include "absl/container/flat_hash_set.h"
#include "base/mutex.h"
#include "services/corrector/chunks/chunk_provider.h"

namespace memshift {

// Builds chunks in the background: first those that requests have missed, then those of new notes.
// Tenants take turns. It is bounded for each; work that it turns away comes back at the note's next
// use. Threads may share one.
class EncodeQueue {
 public:
  using NoteReader = std::function<absl::StatusOr<std::vector<Note>>(const v1::NoteEvent&)>;

  EncodeQueue(KvMemory& memory, ChunkProvider& provider, NoteReader read_note);
  ~EncodeQueue();

  void AddMissed(const Note& note, KvMemory::Version read_at);
  void AddPut(const v1::NoteEvent& event);
  // Notes that were in use before this process started, the hottest first. They go last, and only
  // if the hottest has no chunk, as with a new model.
  void AddHot(const std::vector<v1::NoteEvent>& notes);

  // Forgets the missed notes that have such a tag, and waits for a build of any that is in
  // progress.
  void Drop(const TagTest& test);

  // The notes that wait or are being built.
  size_t size() const;

 private:
  struct Missed {
    Note note;
    KvMemory::Version read_at;
  };

  void Loop();
  absl::Status BuildMissed(const std::vector<Missed>& batch);
  absl::Status BuildPut(const v1::NoteEvent& event, bool& was_stored);

  KvMemory& memory_;
  ChunkProvider& provider_;
  const NoteReader read_note_;
  std::atomic<bool> stopping_ = false;
  const Interrupt interrupt_;

  mutable Mutex mutex_;
  std::deque<Missed> missed_ GUARDED_BY(mutex_);
  absl::flat_hash_set<std::string> missed_keys_ GUARDED_BY(mutex_);  // also while being built
  std::deque<v1::NoteEvent> puts_ GUARDED_BY(mutex_);                // likewise
  std::deque<v1::NoteEvent> hot_ GUARDED_BY(mutex_);                 // likewise
  std::vector<std::string> building_ GUARDED_BY(mutex_);             // their tags
  uint64_t started_ GUARDED_BY(mutex_) = 0;                          // builds
  uint64_t ended_ GUARDED_BY(mutex_) = 0;
  std::string last_tenant_ GUARDED_BY(mutex_);
  std::thread thread_;
};

}  // namespace memshift
