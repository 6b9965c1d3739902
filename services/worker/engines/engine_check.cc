#include "services/worker/engines/engine_check.h"

#include <spdlog/spdlog.h>

#include "absl/time/clock.h"
#include "base/status.h"

namespace memshift {
namespace {

// A refused pair is tried again after this, since the corrector may be the one that was put right.
constexpr absl::Duration kRefusalLife = absl::Seconds(10);

}  // namespace

absl::StatusOr<EngineIdentity> EngineCheck::Run(const std::string& fingerprint,
                                                const Interrupt& interrupt) {
  absl::StatusOr<EngineIdentity> engine = connector_.Identify(interrupt);
  const MutexLock lock(mutex_);
  while (!mutex_.Await([this]() REQUIRES(mutex_) { return !checking_; }, kInterruptPeriod)) {
    RETURN_IF_ERROR(interrupt());
  }
  // It may come back with other weights under the same name.
  if (!engine.ok() && interrupt().ok()) checked_.reset();
  RETURN_IF_ERROR(engine.status());
  const bool known = verdict_.ok() ? fingerprint.empty() || fingerprint == fingerprint_
                                   : absl::Now() - judged_ < kRefusalLife;
  if (checked_ != *engine || !known) {
    checked_.reset();
    checking_ = true;
    absl::StatusOr<std::string> same;
    const absl::Status verdict = Unlocked(mutex_, [&] {
      same = CheckSameModel(model_, corrector_, connector_, *engine, interrupt);
      RETURN_IF_ERROR(same.status());
      RETURN_IF_ERROR(connector_.Prepare(interrupt));
      if (model_.config.is_hybrid()) return absl::OkStatus();  // The engine prefills by itself.
      RETURN_IF_ERROR(CheckHandOver(model_.config, corrector_, connector_, *engine, interrupt));
      if (costs_ == nullptr) return absl::OkStatus();
      if (const absl::Status timed = costs_->Calibrate(*engine, interrupt); !timed.ok())
        spdlog::info("the engine's longer prompts are not timed: {}", Message(timed));
      return absl::OkStatus();
    });
    checking_ = false;
    verdict_ = verdict;
    if (verdict_.ok() || absl::IsFailedPrecondition(verdict_)) checked_ = *engine;
    fingerprint_ = same.value_or("");
    judged_ = absl::Now();
  }
  RETURN_IF_ERROR(verdict_);
  return engine;
}

}  // namespace memshift
