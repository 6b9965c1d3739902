#include "services/memory_store/watch/change_log.h"

#include <algorithm>

#include "absl/random/random.h"
#include "services/memory_store/records/bytes.h"

namespace memshift {

ChangeLog::ChangeLog(size_t capacity)
    : capacity_(capacity), run_(absl::Uniform<uint64_t>(absl::BitGen())) {}

void ChangeLog::Restart(uint64_t run, uint64_t position) {
  const MutexLock lock(mutex_);
  events_.clear();
  run_ = run;
  end_ = position;
}

uint64_t ChangeLog::end() const {
  const MutexLock lock(mutex_);
  return end_;
}

uint64_t ChangeLog::Append(v1::NoteEvent event) {
  const MutexLock lock(mutex_);
  events_.push_back(std::move(event));
  if (events_.size() > capacity_) events_.pop_front();
  return ++end_;
}

uint64_t ChangeLog::PositionOf(const std::string& cursor) const {
  const MutexLock lock(mutex_);
  ByteReader reader(cursor);
  return reader.Integer<uint64_t>() == run_ ? reader.Integer<uint64_t>() : 0;
}

absl::StatusOr<ChangeLog::Batch> ChangeLog::Read(const std::string& cursor,
                                                 absl::Duration patience) {
  constexpr size_t kMostEvents = 1024;  // Bounds how long a put waits for the lock.
  const MutexLock lock(mutex_);
  ByteReader reader(cursor);
  const bool ours = cursor.empty() || (reader.Integer<uint64_t>() == run_ &&
                                       reader.rest().size() == sizeof(uint64_t));
  uint64_t position = cursor.empty() ? end_ : reader.Integer<uint64_t>();
  // A watcher may come from a store that was a little further on.
  mutex_.Await([&]() REQUIRES(mutex_) { return closed_ || !ours || position <= end_; },
               absl::Seconds(1));
  mutex_.Await([&]() REQUIRES(mutex_) { return closed_ || !ours || position != end_; }, patience);
  if (closed_) return Unavailable("the server is stopping");

  Batch batch;
  const uint64_t begin = end_ - events_.size();
  if (!ours || position < begin || position > end_) {
    position = end_;
    batch.messages.emplace_back().mutable_reset();
    batch.messages.back().set_cursor(Cursor(position));
  }
  while (position < end_ && batch.messages.size() < kMostEvents) {
    v1::WatchResponse& message = batch.messages.emplace_back();
    *message.mutable_event() = events_[position - begin];
    message.set_cursor(Cursor(++position));
  }
  batch.cursor = Cursor(position);
  batch.complete = position == end_;
  return batch;
}

bool ChangeLog::AnySince(const std::string& cursor,
                         absl::FunctionRef<bool(const v1::NoteEvent&)> passes) const {
  if (cursor.empty()) return false;
  const uint64_t position = PositionOf(cursor);
  const MutexLock lock(mutex_);
  const uint64_t later = end_ - std::min(position, end_);
  return position == 0 || later > events_.size() ||
         std::any_of(events_.end() - later, events_.end(), passes);
}

void ChangeLog::Close() {
  const MutexLock lock(mutex_);
  closed_ = true;
}

std::string ChangeLog::Cursor(uint64_t position) const {
  std::string cursor;
  AppendInteger(cursor, run_);
  AppendInteger(cursor, position);
  return cursor;
}

}  // namespace memshift
