#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "core/reuse/kv_memory.h"
#include "core/session/session.h"

namespace memshift {

// What can be told of a session as of its last turn.
struct SessionView {
  SessionName name;
  absl::Time last_turn;
  absl::Time expiry;
  int budget = 0;
  std::string retention;
  int tokens = 0;
  std::vector<int32_t> live;
  std::vector<MessageSpan> messages;
};

struct SessionLimits {
  absl::Duration ttl = absl::InfiniteDuration();  // from the last turn
  int sessions = 4096;
};

// A corrector's sessions. They give way to new ones, and to requests that lack pool rows: the least
// recently used of the tenant that holds most. Threads may share a table.
class SessionTable {
  struct Entry;

 public:
  // The right to change one session.
  class Hold {
   public:
    Hold(const Hold&) = delete;
    // Keeps the session, unless a note that it attended to has been withdrawn.
    ~Hold();

    const SessionName& name() const { return name_; }
    // As PagesOf, or nothing if there is no such session.
    std::optional<std::vector<std::shared_ptr<const Page>>> Pages(bool of_live) const;
    // Until this call the session can still be evicted, so waiting for rows holds none.
    Session& Claim();
    // Unless another turn has come since that of `version`.
    void KeepAnswer(const std::string& version, AnswerKv answer);
    // Drops the session, and what the exact prefix cache has of it past the system span.
    void End();

   private:
    friend class SessionTable;
    Hold(SessionTable& table, SessionName name, KvMemory::Version read_at)
        : table_(table), name_(std::move(name)), read_at_(read_at) {}

    SessionTable& table_;
    const SessionName name_;
    const KvMemory::Version read_at_;
    Entry* entry_ = nullptr;
  };

  // No request may be admitted to `memory` while this is made or destroyed.
  SessionTable(KvMemory& memory, const SessionLimits& limits);
  ~SessionTable();

  // Waits for the session's earlier holds to end. `read_at` is from before the notes were read.
  absl::StatusOr<std::unique_ptr<Hold>> Open(const SessionName& name, KvMemory::Version read_at,
                                             const Interrupt& interrupt);

  // Up to `count` sessions of the owner of `after`, by id, starting past its id.
  std::vector<SessionView> List(const SessionName& after, int count) const;
  std::optional<SessionView> Find(const SessionName& name) const;

  // Call these two after their namesakes of KvMemory.
  void Withdraw(const TagTest& test);
  void WithdrawAll() {
    WithdrawWhere([](const SessionName&) { return true; });
  }
  void WithdrawWhere(const std::function<bool(const SessionName&)>& test);
  void DropExpired();

  struct Usage {
    int sessions = 0;
    int64_t live_rows = 0;  // A shared row counts for each session.
  };
  Usage usage() const;

 private:
  struct Entry {
    Session session;  // its hold's alone while claimed
    std::optional<SessionView> view;
    int users = 0;  // holds, and those who wait for one
    bool held = false;
    bool claimed = false;
    bool withdrawn = false;  // while claimed
  };

  template <typename Test>
  void DropWhere(const Test& test) REQUIRES(mutex_);
  Holdings CountIdle(bool in_rows) const REQUIRES(mutex_);
  bool EvictOldest(const std::string& tenant) REQUIRES(mutex_);
  void Leave(const SessionName& name) REQUIRES(mutex_);

  KvMemory& memory_;
  const SessionLimits limits_;
  mutable Mutex mutex_;
  std::map<SessionName, Entry> entries_ GUARDED_BY(mutex_);
};

}  // namespace memshift
