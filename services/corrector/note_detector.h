#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "base/fair_lru.h"
#include "base/interrupt.h"
#include "client/cpp/memory_client.h"
#include "memshift/v1/chunk.pb.h"

namespace memshift {

struct DetectedNote {
  size_t start;
  v1::Memory note;  // with the text as it was found
};

// Finds a user's stored notes in plain text. It reads them all at the user's first request, and
// later only those that the store's events name. Threads may share one.
class NoteDetector {
 public:
  // Users go in FairLru's order, and one user may take a quarter of the budget.
  explicit NoteDetector(size_t budget_bytes) : budget_(budget_bytes) {}

  // What each of the texts holds.
  absl::StatusOr<std::vector<std::vector<DetectedNote>>> Find(
      const MemoryClient& store, const std::string& tenant, const std::string& user,
      const std::vector<std::string_view>& texts, const Interrupt& interrupt);

  // A note's old text is gone when these return.
  void OnEvent(const v1::NoteEvent& event);
  void Clear();

 private:
  struct User;
  using Place = FairLru<std::shared_ptr<User>>::Place;

  std::shared_ptr<User> Open(const std::string& tenant, const std::string& key);
  void Recount(User& user);
  void Remove(Place place) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const size_t budget_;
  absl::Mutex mutex_;
  FairLru<std::shared_ptr<User>> by_age_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Place> by_key_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace memshift
