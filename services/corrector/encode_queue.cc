#include "services/corrector/encode_queue.h"

#include <spdlog/spdlog.h>

namespace memshift {
namespace {

constexpr size_t kMostWaiting = 4096;  // of each kind
constexpr size_t kBatchNotes = 16;

}  // namespace

EncodeQueue::EncodeQueue(KvMemory& memory, ChunkSupply& supply, NoteReader read_note)
    : memory_(memory),
      supply_(supply),
      read_note_(std::move(read_note)),
      interrupt_([this] { return stopping_ ? Cancelled("stopping") : absl::OkStatus(); }),
      thread_([this] { Loop(); }) {}

EncodeQueue::~EncodeQueue() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }
  thread_.join();
}

void EncodeQueue::AddMissed(const Note& note, KvMemory::Version read_at) {
  const absl::MutexLock lock(&mutex_);
  if (missed_.size() < kMostWaiting && missed_keys_.insert(note.key).second) {
    missed_.push_back({note, read_at});
  }
}

void EncodeQueue::AddPut(const v1::NoteEvent& event) {
  const absl::MutexLock lock(&mutex_);
  if (puts_.size() < kMostWaiting) puts_.push_back(event);
}

void EncodeQueue::AddHot(const std::vector<v1::NoteEvent>& notes) {
  const absl::MutexLock lock(&mutex_);
  hot_.insert(hot_.end(), notes.begin(), notes.end());
}

void EncodeQueue::DropPrefix(const std::string& prefix) {
  const absl::MutexLock lock(&mutex_);
  std::erase_if(missed_, [&](const Missed& missed) {
    const Note& note = missed.note;
    return (note.key.starts_with(prefix) || note.tag.starts_with(prefix)) &&
           missed_keys_.erase(note.key) > 0;
  });
  const auto built = [this, due = started_] { return ended_ >= due; };
  mutex_.Await(absl::Condition(&built));
}

size_t EncodeQueue::size() const {
  const absl::MutexLock lock(&mutex_);
  return missed_keys_.size() + puts_.size() + hot_.size();
}

void EncodeQueue::Loop() {
  const auto work = [this] {
    return stopping_ || !missed_.empty() || !puts_.empty() || !hot_.empty();
  };
  for (bool hottest = true;;) {
    std::vector<Missed> batch;
    v1::NoteEvent put;
    bool is_hot = false;
    {
      const absl::MutexLock lock(&mutex_, absl::Condition(&work));
      if (stopping_) return;
      for (; !missed_.empty() && batch.size() < kBatchNotes; missed_.pop_front()) {
        batch.push_back(std::move(missed_.front()));
      }
      is_hot = batch.empty() && puts_.empty();
      if (batch.empty()) put = (is_hot ? hot_ : puts_).front();
      ++started_;
    }
    bool was_stored = false;
    const absl::Status status = batch.empty() ? BuildPut(put, was_stored) : BuildMissed(batch);
    if (!status.ok() && !stopping_) spdlog::warn("cannot build a note's KV: {}", Message(status));
    const absl::MutexLock lock(&mutex_);
    ++ended_;
    if (batch.empty()) (is_hot ? hot_ : puts_).pop_front();
    if (is_hot && std::exchange(hottest, false) && was_stored) hot_.clear();
    for (const Missed& missed : batch) missed_keys_.erase(missed.note.key);
  }
}

absl::Status EncodeQueue::BuildMissed(const std::vector<Missed>& batch) {
  std::vector<const Note*> notes;
  KvMemory::Version oldest = batch.front().read_at;
  for (const auto& [note, read_at] : batch) {
    if (memory_.chunks().Find(note.key, "") != nullptr || supply_.Adopt(note, read_at)) continue;
    notes.push_back(&note);
    oldest = std::min(oldest, read_at);
  }
  return supply_.Build(notes, oldest, interrupt_);
}

absl::Status EncodeQueue::BuildPut(const v1::NoteEvent& event, bool& was_stored) {
  const KvMemory::Version read_at = memory_.version();
  const auto notes = read_note_(event);
  // It was deleted meanwhile, or is too long to be a chunk.
  if (absl::IsNotFound(notes.status()) || absl::IsOutOfRange(notes.status()))
    return absl::OkStatus();
  RETURN_IF_ERROR(notes.status());
  for (const Note& note : *notes) {
    const Note* const one[] = {&note};
    // The same text may have a chunk already, which writing again links to this note too.
    const auto found = supply_.Find(one, read_at, absl::InfiniteFuture()).front();
    was_stored = found.ok();
    if (was_stored && !event.encode()) continue;
    RETURN_IF_ERROR(found.ok() ? supply_.Store(note, **found, read_at)
                               : supply_.Build(one, read_at, interrupt_));
  }
  return absl::OkStatus();
}

}  // namespace memshift
