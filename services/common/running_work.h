#pragma once

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "memshift/v1/chunk.pb.h"

namespace memshift {

// Whether work of this user may hold what an erasure removes. Any user may have read a space.
inline bool Concerns(const v1::NoteEvent& erasure, const std::string& tenant,
                     const std::string& user) {
  return erasure.tenant() == tenant &&
         (erasure.owner().has_space() || erasure.owner().user() == user);
}

// The requests in progress, so that an erasure can end those that it concerns. Threads may share
// one.
class RunningWork {
 public:
  // The work counts until the result is gone. `cancel` must not block.
  std::shared_ptr<void> Enter(std::string tenant, std::string user, std::function<void()> cancel) {
    const MutexLock lock(mutex_);
    const uint64_t number = ++entered_;
    running_[number] = {std::move(tenant), std::move(user), std::move(cancel)};
    return {nullptr, [this, number](void*) {
              const MutexLock leaving(mutex_);
              running_.erase(number);
            }};
  }

  // The result waits until all of it has ended.
  std::function<void()> Cancel(const v1::NoteEvent& erasure) {
    const MutexLock lock(mutex_);
    std::vector<uint64_t> cancelled;
    for (const auto& [number, work] : running_) {
      if (!Concerns(erasure, work.tenant, work.user)) continue;
      work.cancel();
      cancelled.push_back(number);
    }
    return [this, cancelled] {
      const auto ended = [&] {
        return std::ranges::none_of(cancelled, [this](uint64_t number) REQUIRES(mutex_) {
          return running_.contains(number);
        });
      };
      const MutexLock waiting(mutex_);
      mutex_.Await(ended);
    };
  }

 private:
  struct Work {
    std::string tenant;
    std::string user;
    std::function<void()> cancel;
  };

  Mutex mutex_;
  uint64_t entered_ GUARDED_BY(mutex_) = 0;
  std::map<uint64_t, Work> running_ GUARDED_BY(mutex_);
};

}  // namespace memshift
