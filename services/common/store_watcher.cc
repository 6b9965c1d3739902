#include "services/common/store_watcher.h"

#include <grpcpp/channel.h>
#include <spdlog/spdlog.h>

#include "absl/time/clock.h"
#include "base/status.h"
#include "client/cpp/channel.h"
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
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
    if (call_ != nullptr) call_->TryCancel();
  }
  thread_.join();
  finisher_.join();
}

bool StoreWatcher::HasLease(absl::Duration patience) const {
  const absl::Time now = absl::Now();
  const auto leased = [&] { return lease_end_ > now; };
  const absl::MutexLock lock(&mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(&leased), patience);
}

void StoreWatcher::Loop() {
  const absl::MutexLock lock(&mutex_);
  while (!stopping_) {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + kCallLength));
    call_ = &context;
    const auto source = source_ = sources_.Any();
    mutex_.Unlock();
    Follow(source, context);
    mutex_.Lock();
    call_ = nullptr;
    mutex_.AwaitWithTimeout(absl::Condition(&stopping_), kRetryDelay);
  }
}

void StoreWatcher::Finish() {
  const auto has_work = [this] { return stopping_ || !unfinished_.empty(); };
  const absl::MutexLock lock(&mutex_);
  for (mutex_.Await(absl::Condition(&has_work)); !stopping_;
       mutex_.Await(absl::Condition(&has_work))) {
    const auto [rest, cursor, confirm_to] = unfinished_.front();
    mutex_.Unlock();
    if (rest) rest();
    if (handlers_.on_cursor) handlers_.on_cursor(cursor);
    if (confirm_to != nullptr) Confirm(*confirm_to, cursor);
    mutex_.Lock();
    unfinished_.pop_front();
  }
}

void StoreWatcher::LeaveIfDown() {
  const absl::MutexLock lock(&mutex_);
  if (call_ != nullptr && source_ != sources_.Any()) call_->TryCancel();
}

// If this is lost, the store waits out the lease.
void StoreWatcher::Confirm(const Peer& source, const std::string& cursor) const {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Seconds(2)));
  SignCall(context, source.endpoint);
  v1::ConfirmErasureRequest request;
  request.set_watcher(id_);
  request.set_cursor(cursor);
  v1::ConfirmErasureResponse response;
  source.chunks->ConfirmErasure(&context, request, &response);
}

void StoreWatcher::Follow(const std::shared_ptr<const Peer>& source, grpc::ClientContext& context) {
  v1::WatchRequest request;
  request.set_cursor(cursor_);
  request.set_watcher(id_);
  request.set_only_erasures(handlers_.only_erasures);
  {
    const absl::MutexLock lock(&mutex_);
    request.set_unconfirmed(std::ranges::any_of(
        unfinished_, [](const Unfinished& work) { return work.confirm_to != nullptr; }));
  }
  SignCall(context, source->endpoint);
  const absl::Time called = absl::Now();
  const auto stream = source->chunks->Watch(&context, request);
  for (v1::WatchResponse message; stream->Read(&message); cursor_ = message.cursor()) {
    Unfinished work{.cursor = message.cursor()};
    if (message.has_event()) work.rest = handlers_.on_event(message.event());
    if (message.has_reset()) work.rest = handlers_.on_reset();
    if (message.has_reset() || message.event().kind() == v1::NoteEvent::KIND_ERASED)
      work.confirm_to = source;
    if (message.has_heartbeat() && std::exchange(warned_, false))
      spdlog::info("the store at {} is back", source->endpoint.address);
    const absl::MutexLock lock(&mutex_);
    // One that only moves the cursor is outdated by the next.
    if (unfinished_.size() > 1 && !unfinished_.back().rest &&
        unfinished_.back().confirm_to == nullptr)
      unfinished_.pop_back();
    unfinished_.push_back(std::move(work));
    if (!message.has_heartbeat()) continue;
    lease_end_ = called + FromProto(message.heartbeat().granted_after()) +
                 FromProto(message.heartbeat().lease());
  }
  const absl::Status status = CallStatus(stream->Finish(), source->endpoint.address);
  if (!handlers_.only_erasures && !absl::IsCancelled(status) && !HasLease() &&
      !std::exchange(warned_, true)) {
    spdlog::warn("computing every prompt in full until the store answers: {}", Message(status));
  }
}

}  // namespace memshift
