#pragma once

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

// A field names the mutex that guards it, and a function those that its caller holds. The lint
// checks both with -Wthread-safety.
#undef GUARDED_BY  // Older releases of Abseil have it too.
#define GUARDED_BY ABSL_GUARDED_BY
#define REQUIRES ABSL_EXCLUSIVE_LOCKS_REQUIRED

namespace memshift {

// Abseil's mutex, with waits that take a lambda. It also tells TSan of each hand-over, since a
// packaged Abseil is built without TSan.
class ABSL_LOCKABLE Mutex {
 public:
  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    mutex_.Lock();
    Acquired();
  }
  void Unlock() ABSL_UNLOCK_FUNCTION() {
    Releasing();
    mutex_.Unlock();
  }

  // Lets go of the mutex until `holds()` is true, or `patience` is over. Returns whether it holds.
  // Any thread may call `holds`, so it reads only what this mutex guards.
  template <typename Predicate>
  bool Await(const Predicate& holds, absl::Duration patience = absl::InfiniteDuration())
      REQUIRES(this) ABSL_NO_THREAD_SAFETY_ANALYSIS {
    struct Check {
      static bool Run(Check* check) ABSL_NO_THREAD_SAFETY_ANALYSIS { return check->Evaluate(); }
      bool Evaluate() ABSL_NO_THREAD_SAFETY_ANALYSIS {
        Acquired(this);
        mutex.Acquired();
        const bool result = holds();
        mutex.Releasing();
        return result;
      }
      Mutex& mutex;
      const Predicate& holds;
    } check{*this, holds};
    Releasing(&check);
    Releasing();
    const bool result = mutex_.AwaitWithTimeout(absl::Condition(&Check::Run, &check), patience);
    Acquired();
    return result;
  }

 private:
#ifdef __SANITIZE_THREAD__
  static void Acquired(void* what) { __tsan_acquire(what); }
  static void Releasing(void* what) { __tsan_release(what); }
#else
  static void Acquired(void* /*what*/) {}
  static void Releasing(void* /*what*/) {}
#endif
  void Acquired() { Acquired(this); }
  void Releasing() { Releasing(this); }

  absl::Mutex mutex_;
};

class ABSL_SCOPED_LOCKABLE MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex) : mutex_(mutex) {
    mutex_.Lock();
  }
  MutexLock(const MutexLock&) = delete;
  ~MutexLock() ABSL_UNLOCK_FUNCTION() { mutex_.Unlock(); }

 private:
  Mutex& mutex_;
};

// Calls `work` with the mutex let go.
template <typename Work>
auto Unlocked(Mutex& mutex, const Work& work) REQUIRES(mutex) ABSL_NO_THREAD_SAFETY_ANALYSIS {
  struct Relock {
    ~Relock() ABSL_NO_THREAD_SAFETY_ANALYSIS { mutex.Lock(); }
    Mutex& mutex;
  } relock{mutex};
  mutex.Unlock();
  return work();
}

}  // namespace memshift
