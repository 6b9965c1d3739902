#include "core/reuse/prefill.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/reuse/fill.h"
#include "core/reuse/hybrid_prompt.h"
#include "core/reuse/prompt_prefixes.h"
#include "fmt/format.h"

namespace memshift {
namespace {

class PlainPrompt final : public AdmittedPrompt {
 public:
  PlainPrompt(Scheduler& scheduler, KvMemory& memory, const Prompt& prompt,
              const PrefillOptions& options, const Interrupt& interrupt)
      : scheduler_(scheduler),
        memory_(memory),
        prompt_(prompt),
        options_(options),
        interrupt_(interrupt) {}

  absl::Status Admit() {
    const absl::Time start = absl::Now();
    const int count =
        std::max(size_, std::min(size_ + options_.spare_rows, memory_.pool().rows().capacity()));
    const auto claim = [&] {
      cached_ = prefixes_.Find();
      renewed_ = NewlyNeeded(options_, cached_.stale);
      return Scheduler::Claim{std::exchange(cached_.rows, {}).Without(renewed_), count};
    };
    ASSIGN_OR_RETURN(result_.rows, scheduler_.Admit(memory_.evictor(), options_.tenant, count,
                                                    interrupt_, claim));
    result_.spare = result_.rows.Share(size_, count - size_);
    result_.rows.Truncate(size_);
    result_.rows.Spread(renewed_);
    const int cached = cached_.stale.size();
    result_.report = {
        .exact_tokens = cached_.exact_tokens,
        .session_tokens = cached - cached_.exact_tokens - static_cast<int>(renewed_.size()),
        .queue_time = absl::Now() - start};
    wanted_ = WantedMemories(scheduler_.model(), prompt_, options_, result_.report,
                             [&](const PromptMemory& note) { return note.first >= cached; });
    return absl::OkStatus();
  }

  PrefillReport cached() const override { return result_.report; }

  absl::StatusOr<PrefillResult> Compute(const Chunks& chunks, const OnLayer& on_layer) override {
    const Rows& rows = result_.rows;
    const int cached = cached_.stale.size();
    Fill fill{.tokens = prompt_.tokens,
              .held = std::vector<bool>(size_),
              .needed = NeededTokens(options_, size_),
              .stale = std::move(cached_.stale),
              .sequence = {.slots = rows.slots(),
                           .reused = PlaceChunks(prompt_, wanted_, chunks, result_.report)},
              .interrupt = interrupt_};
    fill.stale.resize(size_);
    std::fill_n(fill.held.begin(), cached, true);
    for (const int32_t token : renewed_) fill.held[token] = false;
    if (on_layer) fill.on_layer = [&](int layer) { return on_layer(layer, rows); };
    RETURN_IF_ERROR(FillRows(scheduler_, memory_.pool(), options_, fill, result_.report));

    const auto& reused = fill.sequence.reused;
    const bool inherits = cached > cached_.exact_tokens;
    const int exact = inherits         ? cached_.exact_tokens
                      : reused.empty() ? size_
                                       : reused.front().first_entry;
    prefixes_.KeepExact(rows, exact);
    if (exact < size_) {
      prefixes_.KeepRepaired({rows.Share(0, size_), exact, fill.stale},
                             inherits ? cached - renewed_.size() : 0);
    }
    result_.computed.resize(size_);
    for (const ComputedToken& token : fill.sequence.computed) result_.computed[token.entry] = true;
    result_.logits = std::move(fill.sequence.logits);
    result_.stale = StalePassages(options_, fill.stale);
    return std::move(result_);
  }

 private:
  Scheduler& scheduler_;
  KvMemory& memory_;
  const Prompt& prompt_;
  const PrefillOptions& options_;
  const Interrupt& interrupt_;
  const int size_ = prompt_.tokens.size();
  const PromptPrefixes prefixes_{memory_, prompt_, options_};

  PromptPrefixes::Match cached_;
  std::vector<int32_t> renewed_;  // An earlier turn's rows are shared, so these get new ones.
  PrefillResult result_;
};

}  // namespace

std::string PrefillOptions::Repairer() const {
  if (mode != Mode::kRepair) return "";
  return fmt::format("{} {} {}", ChosenMethod().name, ChosenRatio(),
                     choice ? static_cast<int>(choice->caution) : -1);
}

absl::StatusOr<std::unique_ptr<AdmittedPrompt>> AdmitPrompt(Scheduler& scheduler, KvMemory& memory,
                                                            const Prompt& prompt,
                                                            const PrefillOptions& options,
                                                            const Interrupt& interrupt) {
  if (scheduler.model().config().is_hybrid())
    return AdmitHybridPrompt(scheduler, memory, prompt, options, interrupt);
  auto admitted = std::make_unique<PlainPrompt>(scheduler, memory, prompt, options, interrupt);
  RETURN_IF_ERROR(admitted->Admit());
  return admitted;
}

absl::StatusOr<PrefillResult> PrefillHooks::FetchAndCompute(AdmittedPrompt& admitted) const {
  return admitted.Compute(admitted.wanted().empty() ? Chunks() : fetch(admitted.wanted()));
}

absl::StatusOr<PrefillResult> Prefill(Scheduler& scheduler, KvMemory& memory, const Prompt& prompt,
                                      const PrefillOptions& options, const PrefillHooks& hooks) {
  ASSIGN_OR_RETURN(const auto admitted,
                   AdmitPrompt(scheduler, memory, prompt, options, hooks.interrupt));
  return hooks.FetchAndCompute(*admitted);
}

}  // namespace memshift
