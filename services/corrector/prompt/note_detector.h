#pragma once

#include <string>
#include <vector>

#include "base/cache.h"
#include "services/common/store_api.h"

namespace memshift {

struct DetectedNote {
  size_t start;
  v1::Memory note;  // with the text as it was found
};

// Finds a user's stored notes in plain text. It reads them all at the user's first request, and
// later only those that the store's events name. Threads may share one.
class NoteDetector {
 public:
  // One user may take a quarter of the budget.
  explicit NoteDetector(size_t budget_bytes) : room_(budget_bytes / 4), users_(budget_bytes) {}

  // What each of the texts holds.
  absl::StatusOr<std::vector<std::vector<DetectedNote>>> Find(
      StoreApi& store, const Caller& caller, const std::string& user,
      const std::vector<std::string_view>& texts);

  // A note's old text is gone when these return.
  void OnEvent(const v1::NoteEvent& event);
  void Clear() { users_.Clear(); }

 private:
  struct User;

  const size_t room_;
  Cache<User> users_;
};

}  // namespace memshift
