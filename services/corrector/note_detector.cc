#include "services/corrector/note_detector.h"

#include <mutex>
#include <set>

#include "base/status.h"
#include "core/text/note_finder.h"
#include "services/corrector/note.h"

namespace memshift {
namespace {

// Past this, as in an import, listing the notes again is quicker than asking for each.
constexpr size_t kMostChanges = 256;
constexpr size_t kBytesPerUser = 1024;

}  // namespace

struct NoteDetector::User {
  User(std::string key, size_t room) : key(std::move(key)), room(room) {}

  absl::Status Refresh(const MemoryClient& store, const v1::Owner& owner,
                       const Interrupt& interrupt) {
    const std::lock_guard one_reader(refreshing);
    mutex.Lock();
    const std::set<std::string> ids = std::exchange(changed, {});
    mutex.Unlock();
    if (!listed) {
      bool is_full = false;
      const absl::Status status = store.ForEach(owner, [&](const v1::Memory& note) {
        is_full = !Put(note);
        return is_full ? Cancelled("the user's share is full") : interrupt();
      });
      listed = status.ok() || is_full;
      return listed ? absl::OkStatus() : status;
    }
    for (const std::string& id : ids) {
      const absl::StatusOr<v1::Memory> note = store.Get(owner, id);
      if (note.ok()) Put(*note);
      if (!absl::IsNotFound(note.status())) RETURN_IF_ERROR(note.status());
    }
    return absl::OkStatus();
  }

  bool Put(const v1::Memory& note) {
    const absl::MutexLock lock(&mutex);
    if (finder.bytes() + note.text().size() > room) return false;
    // One that has changed since it was asked for waits for the next request.
    if (!changed.contains(note.id())) finder.Put({note.id(), note.etag(), note.text()});
    return true;
  }

  const std::string key;
  const size_t room;
  std::mutex refreshing;
  bool listed = false;  // under `refreshing`
  absl::Mutex mutex;
  NoteFinder finder ABSL_GUARDED_BY(mutex);
  std::set<std::string> changed ABSL_GUARDED_BY(mutex);
};

absl::StatusOr<std::vector<std::vector<DetectedNote>>> NoteDetector::Find(
    const MemoryClient& store, const std::string& tenant, const std::string& user_name,
    const std::vector<std::string_view>& texts, const Interrupt& interrupt) {
  const v1::Owner owner = UserOwner(user_name);
  const std::shared_ptr<User> user = Open(tenant, ScopedName(tenant, owner, ""));
  if (absl::Status status = user->Refresh(store, owner, interrupt); !status.ok()) {
    const absl::MutexLock lock(&mutex_);
    if (const auto found = by_key_.find(user->key); found != by_key_.end()) Remove(found->second);
    return status;
  }
  Recount(*user);
  std::vector<std::vector<DetectedNote>> found(texts.size());
  const absl::ReaderMutexLock lock(&user->mutex);
  for (size_t i = 0; i < texts.size(); ++i) {
    for (const auto& [start, size, note] : user->finder.Find(texts[i])) {
      v1::Memory& memory = found[i].emplace_back(DetectedNote{start}).note;
      *memory.mutable_owner() = owner;
      memory.set_id(note->id);
      memory.set_etag(note->etag);
      memory.set_text(texts[i].data() + start, size);
    }
  }
  return found;
}

std::shared_ptr<NoteDetector::User> NoteDetector::Open(const std::string& tenant,
                                                       const std::string& key) {
  const absl::MutexLock lock(&mutex_);
  const auto [entry, added] = by_key_.try_emplace(key);
  if (added) entry->second = by_age_.Add(tenant, std::make_shared<User>(key, budget_ / 4), 0);
  by_age_.Touch(entry->second);
  return entry->second->value;
}

void NoteDetector::Recount(User& user) {
  const absl::MutexLock lock(&mutex_);
  const auto found = by_key_.find(user.key);
  if (found == by_key_.end() || found->second->value.get() != &user) return;
  {
    const absl::ReaderMutexLock reading(&user.mutex);
    by_age_.Resize(found->second, kBytesPerUser + user.finder.bytes());
  }
  while (by_age_.size() > budget_) Remove(by_age_.NextToGo());
}

void NoteDetector::Remove(Place place) {
  by_key_.erase(place->value->key);
  by_age_.Remove(place);
}

void NoteDetector::OnEvent(const v1::NoteEvent& event) {
  const absl::MutexLock lock(&mutex_);
  const auto found = by_key_.find(ScopedName(event.tenant(), event.owner(), ""));
  if (found == by_key_.end()) return;
  if (event.kind() == v1::NoteEvent::KIND_ERASED) return Remove(found->second);
  const std::shared_ptr<User> user = found->second->value;
  const absl::MutexLock writing(&user->mutex);
  user->finder.Remove(event.id());
  user->changed.insert(event.id());
  if (user->changed.size() > kMostChanges) Remove(found->second);
}

void NoteDetector::Clear() {
  const absl::MutexLock lock(&mutex_);
  while (!by_age_.empty()) Remove(by_age_.NextToGo());
}

}  // namespace memshift
