#include "services/corrector/chunks/encode_queue.h"

#include <spdlog/spdlog.h>

#include "services/corrector/prompt/tags.h"

namespace memshift {
namespace {

constexpr size_t kMostWaiting = 4096;  // of each kind
constexpr size_t kBatchNotes = 16;

// A tenant whose work fills the queue leaves as much again to the others.
template <typename Queue, typename TenantOf>
bool HasRoom(const Queue& queue, const std::string& tenant, TenantOf tenant_of) {
  return queue.size() < kMostWaiting ||
         (queue.size() < 2 * kMostWaiting &&
          std::ranges::count(queue, tenant, tenant_of) < kMostWaiting / 2);
}

// Moves to the front the oldest entry of any tenant but this one.
template <typename Queue, typename TenantOf>
void PassTheTurn(Queue& queue, const std::string& tenant, TenantOf tenant_of) {
  const auto other =
      std::ranges::find_if(queue, [&](const auto& entry) { return tenant_of(entry) != tenant; });
  if (other != queue.end()) std::rotate(queue.begin(), other, other + 1);
}

constexpr auto kTenantOfMiss = [](const auto& missed) -> const std::string& {
  return missed.note.tenant;
};
constexpr auto kTenantOfPut = [](const v1::NoteEvent& put) -> const std::string& {
  return put.tenant();
};

}  // namespace

EncodeQueue::EncodeQueue(KvMemory& memory, ChunkProvider& provider, NoteReader read_note)
    : memory_(memory),
      provider_(provider),
      read_note_(std::move(read_note)),
      interrupt_([this] { return stopping_ ? Cancelled("stopping") : absl::OkStatus(); }),
      thread_([this] { Loop(); }) {}

EncodeQueue::~EncodeQueue() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  thread_.join();
}

void EncodeQueue::AddMissed(const Note& note, KvMemory::Version read_at) {
  const MutexLock lock(mutex_);
  if (HasRoom(missed_, note.tenant, kTenantOfMiss) && missed_keys_.insert(note.key).second) {
    missed_.push_back({note, read_at});
  }
}

void EncodeQueue::AddPut(const v1::NoteEvent& event) {
  const MutexLock lock(mutex_);
  if (HasRoom(puts_, event.tenant(), kTenantOfPut)) puts_.push_back(event);
}

void EncodeQueue::AddHot(const std::vector<v1::NoteEvent>& notes) {
  const MutexLock lock(mutex_);
  hot_.insert(hot_.end(), notes.begin(), notes.end());
}

void EncodeQueue::Drop(const TagTest& test) {
  const MutexLock lock(mutex_);
  std::erase_if(missed_, [&](const Missed& missed) REQUIRES(mutex_) {
    return test(missed.note.tag) && missed_keys_.erase(missed.note.key) > 0;
  });
  if (std::ranges::none_of(building_, test)) return;
  const auto built = [this, due = started_]() REQUIRES(mutex_) { return ended_ >= due; };
  mutex_.Await(built);
}

size_t EncodeQueue::size() const {
  const MutexLock lock(mutex_);
  return missed_keys_.size() + puts_.size() + hot_.size();
}

void EncodeQueue::Loop() {
  const auto work = [this]() REQUIRES(mutex_) {
    return stopping_ || !missed_.empty() || !puts_.empty() || !hot_.empty();
  };
  for (bool hottest = true;;) {
    std::vector<Missed> batch;
    v1::NoteEvent put;
    bool is_hot = false;
    {
      const MutexLock lock(mutex_);
      mutex_.Await(work);
      if (stopping_) return;
      building_.clear();
      PassTheTurn(missed_, last_tenant_, kTenantOfMiss);
      if (!missed_.empty()) last_tenant_ = missed_.front().note.tenant;
      for (; !missed_.empty() && missed_.front().note.tenant == last_tenant_ &&
             batch.size() < kBatchNotes;
           missed_.pop_front()) {
        building_.push_back(batch.emplace_back(std::move(missed_.front())).note.tag);
      }
      is_hot = batch.empty() && puts_.empty();
      if (batch.empty()) {
        PassTheTurn(puts_, last_tenant_, kTenantOfPut);
        put = (is_hot ? hot_ : puts_).front();
        last_tenant_ = put.tenant();
        building_.push_back(MakeTag(put.tenant(), put.owner(), put.id(), ""));
      }
      ++started_;
    }
    bool was_stored = false;
    const absl::Status status = batch.empty() ? BuildPut(put, was_stored) : BuildMissed(batch);
    if (!status.ok() && !stopping_) spdlog::warn("cannot build a note's KV: {}", Message(status));
    const MutexLock lock(mutex_);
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
    if (memory_.WasWithdrawn(note.tag, read_at) || memory_.chunks().Find(note.key, "") != nullptr ||
        provider_.Adopt(note, read_at))
      continue;
    notes.push_back(&note);
    oldest = std::min(oldest, read_at);
  }
  return provider_.Build(notes, oldest, interrupt_);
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
    const auto found = provider_.Find(one, read_at, absl::InfiniteFuture()).front();
    was_stored = found.ok();
    if (was_stored && !event.encode()) continue;
    RETURN_IF_ERROR(found.ok() ? provider_.Store(note, **found, read_at)
                               : provider_.Build(one, read_at, interrupt_));
  }
  return absl::OkStatus();
}

}  // namespace memshift
