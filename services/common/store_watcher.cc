#include "services/common/store_watcher.h"

#include <spdlog/spdlog.h>

#include "absl/time/clock.h"
#include "base/status.h"
#include "services/common/durations.h"

namespace memshift {
namespace {

// A peer that vanishes without a word would otherwise hold the stream open for ever.
constexpr absl::Duration kCallLength = absl::Seconds(30);
constexpr absl::Duration kRetryDelay = absl::Milliseconds(100);

}  // namespace

StoreWatcher::StoreWatcher(const Peers& sources, Handlers handlers)
    : sources_(sources), handlers_(std::move(handlers)), thread_([this] { Loop(); }) {}

StoreWatcher::~StoreWatcher() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  thread_.join();
  finisher_.join();
}

bool StoreWatcher::HasLease(absl::Duration patience) const {
  const absl::Time now = absl::Now();
  const auto leased = [&]() REQUIRES(mutex_) { return lease_end_ > now; };
  const MutexLock lock(mutex_);
  return mutex_.Await(leased, patience);
}

void StoreWatcher::Loop() {
  const MutexLock lock(mutex_);
  do {
    Unlocked(mutex_, [this] { Follow(sources_.Any()); });
  } while (!mutex_.Await([this]() REQUIRES(mutex_) { return stopping_; }, kRetryDelay));
}

void StoreWatcher::Finish() {
  const auto has_work = [this]() REQUIRES(mutex_) { return stopping_ || !unfinished_.empty(); };
  const MutexLock lock(mutex_);
  for (mutex_.Await(has_work); !stopping_; mutex_.Await(has_work)) {
    const Unfinished work = unfinished_.front();
    Unlocked(mutex_, [&] {
      if (work.rest) work.rest();
      if (handlers_.on_cursor) handlers_.on_cursor(work.cursor);
      if (work.confirm_to != nullptr) Confirm(*work.confirm_to, work.cursor);
    });
    unfinished_.pop_front();
  }
}

// If this is lost, the store waits out the lease.
void StoreWatcher::Confirm(const Peer& source, const std::string& cursor) const {
  v1::ConfirmErasureRequest request;
  request.set_watcher(id_);
  request.set_cursor(cursor);
  v1::ConfirmErasureResponse response;
  source.store->Call({.deadline = absl::Now() + absl::Seconds(2)}, request, response).IgnoreError();
}

void StoreWatcher::Follow(const std::shared_ptr<const Peer>& source) {
  v1::WatchRequest request;
  request.set_cursor(cursor_);
  request.set_watcher(id_);
  request.set_only_erasures(handlers_.only_erasures);
  {
    const MutexLock lock(mutex_);
    request.set_unconfirmed(std::ranges::any_of(
        unfinished_, [](const Unfinished& work) { return work.confirm_to != nullptr; }));
  }
  const absl::Time called = absl::Now();
  const Interrupt leave = [&, next_look = called]() mutable {
    if (absl::Now() > next_look) {
      next_look = absl::Now() + absl::Seconds(1);
      if (source != sources_.Any()) return Cancelled("it is down");
    }
    const MutexLock lock(mutex_);
    return stopping_ ? Cancelled("stopping") : absl::OkStatus();
  };
  const absl::Status status =
      source->store->Watch({.deadline = called + kCallLength, .interrupt = leave}, request,
                           [&](const v1::WatchResponse& message) {
                             Take(message, source, called);
                             return absl::OkStatus();
                           });
  if (!handlers_.only_erasures && !absl::IsCancelled(status) && !HasLease() &&
      !std::exchange(warned_, true)) {
    spdlog::warn("computing every prompt in full until the store answers: {}", Message(status));
  }
}

void StoreWatcher::Take(const v1::WatchResponse& message, const std::shared_ptr<const Peer>& source,
                        absl::Time called) {
  Unfinished work{.cursor = cursor_ = message.cursor()};
  if (message.has_event()) work.rest = handlers_.on_event(message.event());
  if (message.has_reset()) work.rest = handlers_.on_reset();
  if (message.has_reset() || message.event().kind() == v1::NoteEvent::KIND_ERASED)
    work.confirm_to = source;
  if (message.has_heartbeat() && std::exchange(warned_, false))
    spdlog::info("the store at {} is back", source->address);
  const MutexLock lock(mutex_);
  // One that only moves the cursor is outdated by the next.
  if (unfinished_.size() > 1 && !unfinished_.back().rest &&
      unfinished_.back().confirm_to == nullptr)
    unfinished_.pop_back();
  unfinished_.push_back(std::move(work));
  if (!message.has_heartbeat()) return;
  lease_end_ = called + FromProto(message.heartbeat().granted_after()) +
               FromProto(message.heartbeat().lease());
}

}  // namespace memshift
