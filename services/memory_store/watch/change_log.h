#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/mutex.h"
#include "memshift/v1/chunk.pb.h"

namespace memshift {

// The latest changes to notes, in memory, for watchers to follow. Threads may share it.
class ChangeLog {
 public:
  struct Batch {
    std::vector<v1::WatchResponse> messages;  // Events, or one reset.
    std::string cursor;                       // Reads on after them.
    bool complete = true;                     // No later event had happened.
  };

  explicit ChangeLog(size_t capacity);

  // Forgets the events, and goes on from a place in a log that other stores follow too.
  void Restart(uint64_t run, uint64_t position);
  uint64_t end() const;

  // Returns the position just after the event.
  uint64_t Append(v1::NoteEvent event);

  // 0 for a cursor that is not of this log.
  uint64_t PositionOf(const std::string& cursor) const;

  // What follows `cursor`, waiting up to `patience` for it. An empty cursor means now, and one
  // that this log cannot honour gives a reset. Fails with UNAVAILABLE once the log is closed.
  absl::StatusOr<Batch> Read(const std::string& cursor, absl::Duration patience);

  // Whether an event after `cursor` passes, or may have: the log may no longer reach back to it.
  // It works once the log is closed too.
  bool AnySince(const std::string& cursor,
                absl::FunctionRef<bool(const v1::NoteEvent&)> passes) const;

  void Close();

 private:
  std::string Cursor(uint64_t position) const REQUIRES(mutex_);

  const size_t capacity_;
  mutable Mutex mutex_;
  uint64_t run_ GUARDED_BY(mutex_);  // Random, so that another log's cursor is not taken for ours.
  std::deque<v1::NoteEvent> events_ GUARDED_BY(mutex_);
  uint64_t end_ GUARDED_BY(mutex_) = 1;  // Each event raises it by one.
  bool closed_ GUARDED_BY(mutex_) = false;
};

}  // namespace memshift
