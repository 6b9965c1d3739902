#include "services/corrector/prompt/note_detector.h"

#include <set>

#include "client/cpp/memory_client.h"
#include "core/text/words/note_finder.h"
#include "proto/limits.h"
#include "services/corrector/prompt/note.h"

namespace memshift {
namespace {

// Past this, as in an import, listing the notes again is quicker than asking for each.
constexpr size_t kMostChanges = 256;
constexpr size_t kBytesPerUser = 1024;

}  // namespace

struct NoteDetector::User {
  explicit User(size_t room) : room(room) {}

  absl::Status Refresh(StoreApi& store, const Caller& caller, const v1::Owner& owner) {
    const MutexLock one_reader(refreshing);
    mutex.Lock();
    const std::set<std::string> ids = std::exchange(changed, {});
    mutex.Unlock();
    if (!listed) {
      RETURN_IF_ERROR(List(store, caller, owner));
      listed = true;
      return absl::OkStatus();
    }
    v1::GetMemoryRequest request;
    *request.mutable_owner() = owner;
    for (const std::string& id : ids) {
      request.set_id(id);
      const auto note = store.Ask<v1::GetMemoryResponse>(caller, request);
      if (note.ok()) Put(note->memory());
      if (!absl::IsNotFound(note.status())) RETURN_IF_ERROR(note.status());
    }
    return absl::OkStatus();
  }

  absl::Status List(StoreApi& store, const Caller& caller, const v1::Owner& owner) {
    v1::ListMemoriesRequest request;
    *request.mutable_owner() = owner;
    request.set_page_size(kMaxBatchNotes);
    do {
      RETURN_IF_ERROR(caller.interrupt());
      ASSIGN_OR_RETURN(const auto page, store.Ask<v1::ListMemoriesResponse>(caller, request));
      if (!std::ranges::all_of(page.memories(), std::bind_front(&User::Put, this))) break;
      request.set_page_token(page.next_page_token());
    } while (!request.page_token().empty());
    return absl::OkStatus();
  }

  // False if the user's share is full.
  bool Put(const v1::Memory& note) {
    const MutexLock lock(mutex);
    if (finder.bytes() + note.text().size() > room) return false;
    // One that has changed since it was asked for waits for the next request.
    if (!changed.contains(note.id())) finder.Put({note.id(), note.etag(), note.text()});
    return true;
  }

  const size_t room;
  Mutex refreshing;
  bool listed GUARDED_BY(refreshing) = false;
  Mutex mutex;
  NoteFinder finder GUARDED_BY(mutex);
  std::set<std::string> changed GUARDED_BY(mutex);
};

absl::StatusOr<std::vector<std::vector<DetectedNote>>> NoteDetector::Find(
    StoreApi& store, const Caller& caller, const std::string& user_name,
    const std::vector<std::string_view>& texts) {
  const v1::Owner owner = UserOwner(user_name);
  const std::string key = ScopedName(caller.tenant, owner, "");
  const auto user = users_.Insert(caller.tenant, key, std::make_shared<User>(room_), kBytesPerUser);
  if (absl::Status status = user->Refresh(store, caller, owner); !status.ok()) {
    users_.Erase(key);
    return status;
  }
  std::vector<std::vector<DetectedNote>> found(texts.size());
  const MutexLock lock(user->mutex);
  users_.Resize(key, kBytesPerUser + user->finder.bytes());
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

void NoteDetector::OnEvent(const v1::NoteEvent& event) {
  const std::string key = ScopedName(event.tenant(), event.owner(), "");
  const auto user = users_.Find(key);
  if (user == nullptr) return;
  const MutexLock lock(user->mutex);
  user->finder.Remove(event.id());
  user->changed.insert(event.id());
  if (event.kind() == v1::NoteEvent::KIND_ERASED || user->changed.size() > kMostChanges)
    users_.Erase(key);
}

}  // namespace memshift
