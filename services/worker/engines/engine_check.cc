#include "services/worker/engines/engine_check.h"

#include <spdlog/spdlog.h>

#include "absl/time/clock.h"
#include "base/status.h"

namespace memshift {
namespace {

// A refused pair is tried again after this, since the corrector may be the one that was put right.
constexpr absl::Duration kRefusalLife = absl::Seconds(10);
constexpr absl::Duration kLongestCheck = absl::Minutes(10);

}  // namespace

absl::StatusOr<EngineIdentity> EngineCheck::Run(const std::string& fingerprint,
                                                const Interrupt& interrupt) {
  absl::StatusOr<EngineIdentity> engine = connector_.Identify(interrupt);
  if (!engine.ok()) RETURN_IF_ERROR(interrupt());
  const MutexLock lock(mutex_);
  // An engine that has gone may never answer the check.
  if (checking_ && (!engine.ok() || *engine != *checking_)) checker_.request_stop();
  while (!mutex_.Await([this]() REQUIRES(mutex_) { return !checking_; }, kInterruptPeriod)) {
    RETURN_IF_ERROR(interrupt());
  }
  // It may come back with other weights under the same name.
  if (!engine.ok()) checked_.reset();
  RETURN_IF_ERROR(engine.status());
  const bool known = verdict_.ok() ? fingerprint.empty() || fingerprint == fingerprint_
                                   : absl::Now() - judged_ < kRefusalLife;
  if (checked_ == *engine && known) return verdict_.ok() ? engine : verdict_;

  checked_.reset();
  checking_ = *engine;
  const auto verdict = std::make_shared<std::optional<absl::Status>>();
  checker_ = std::jthread([this, engine = *engine, verdict](const std::stop_token& stop) {
    const absl::StatusOr<std::string> same = Check(engine, stop);
    const MutexLock lock(mutex_);
    *verdict = verdict_ = same.status();
    if (verdict_.ok() || absl::IsFailedPrecondition(verdict_)) checked_ = engine;
    fingerprint_ = same.value_or("");
    judged_ = absl::Now();
    checking_.reset();
  });
  while (!mutex_.Await([&] { return verdict->has_value(); }, kInterruptPeriod)) {
    RETURN_IF_ERROR(interrupt());
  }
  RETURN_IF_ERROR(verdict->value());
  return engine;
}

absl::StatusOr<std::string> EngineCheck::Check(const EngineIdentity& engine,
                                               const std::stop_token& stop) {
  const Interrupt interrupt = [&stop, end = absl::Now() + kLongestCheck] {
    if (stop.stop_requested()) return Unavailable("the engine changed while it was checked");
    return absl::Now() < end ? absl::OkStatus() : Unavailable("the engine's check takes too long");
  };
  ASSIGN_OR_RETURN(std::string fingerprint,
                   CheckSameModel(model_, corrector_, connector_, engine, interrupt));
  RETURN_IF_ERROR(connector_.Prepare(interrupt));
  if (model_.config.is_hybrid()) return fingerprint;  // The engine prefills by itself.
  RETURN_IF_ERROR(CheckHandOver(model_, corrector_, connector_, engine, interrupt));
  if (costs_ == nullptr) return fingerprint;
  if (const absl::Status timed = costs_->Calibrate(engine, interrupt); !timed.ok())
    spdlog::info("the engine's longer prompts are not timed: {}", Message(timed));
  return fingerprint;
}

}  // namespace memshift
