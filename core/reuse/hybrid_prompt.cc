#include "core/reuse/hybrid_prompt.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/reuse/fill.h"
#include "core/reuse/prompt_prefixes.h"

namespace memshift {
namespace {

// A state takes the room of a thousand tokens or more, so it must save the work of some.
constexpr int kLeastStateGain = 32;

class HybridPrompt final : public AdmittedPrompt {
 public:
  HybridPrompt(Scheduler& scheduler, KvMemory& memory, const Prompt& prompt,
               const PrefillOptions& options, const Interrupt& interrupt)
      : scheduler_(scheduler),
        memory_(memory),
        prompt_(prompt),
        options_(options),
        interrupt_(interrupt) {}

  absl::Status Admit() {
    const absl::Time start = absl::Now();
    ASSIGN_OR_RETURN(Rows all,
                     scheduler_.Admit(memory_.evictor(), options_.tenant, size_ + state_rows_,
                                      interrupt_, [this] { return Claim(); }));
    int taken = 0;
    const auto take = [&](int count) {
      return all.Share(std::exchange(taken, taken + count), count);
    };
    resumed_ = take(cached_ > 0 ? state_rows_ : 0);
    result_.rows = take(size_);
    result_.state = take(state_rows_);
    for (auto& [tokens, rows] : saves_) rows = take(state_rows_);
    result_.spare = take(all.size() - taken);
    result_.report = {.exact_tokens = cached_, .queue_time = absl::Now() - start};
    return absl::OkStatus();
  }

  // The state is whole only at the end, so no layer is announced.
  absl::StatusOr<PrefillResult> Compute(const Chunks& /*chunks*/,
                                        const OnLayer& /*on_layer*/) override {
    Fill fill{.tokens = prompt_.tokens,
              .held = std::vector<bool>(size_),
              .stale = std::vector<bool>(size_),
              .sequence = {.slots = result_.rows.slots(), .state = {resumed_.slots()}},
              .interrupt = interrupt_};
    std::fill_n(fill.held.begin(), cached_, true);
    const auto write = [&](int tokens, const Rows& rows) {
      fill.sequence.state.writes.push_back({static_cast<size_t>(tokens - cached_), rows.slots()});
    };
    for (const auto& [tokens, rows] : saves_) write(tokens, rows);
    write(size_ - (options_.state_before_last ? 1 : 0), result_.state);
    RETURN_IF_ERROR(FillRows(scheduler_, memory_.pool(), options_, fill, result_.report));

    prefixes_.KeepExact(result_.rows, size_);
    for (const auto& [tokens, rows] : saves_)
      memory_.exact().InsertState(options_.tenant, prefixes_.symbols().first(tokens), rows);
    result_.computed = std::move(fill.held);
    result_.computed.flip();
    result_.logits = std::move(fill.sequence.logits);
    return std::move(result_);
  }

 private:
  // The state to resume from, the prompt's rows, its own state, those to save, and spare rows.
  Scheduler::Claim Claim() {
    const int capacity = memory_.pool().rows().capacity();
    int count = size_ + state_rows_;
    const auto has_room = [&] { return count + state_rows_ + options_.spare_rows <= capacity; };
    Rows held;
    if (options_.mode != Mode::kFull && has_room()) {
      const auto symbols = prefixes_.symbols().first(size_ - 1);
      auto [prefix, state] = memory_.exact().MatchState(options_.tenant, symbols);
      cached_ = prefix.size();
      count += state.size();
      held = std::move(state);
      held.Append(std::move(prefix));
      const int end =
          std::min(prompt_.texts.empty() ? size_ : prompt_.texts.back().end(), size_ - 1);
      const int fork = memory_.exact().Match(options_.tenant, symbols.first(end)).size();
      for (const int tokens : {fork, end}) {
        const int before = saves_.empty() ? cached_ : saves_.back().first;
        if (tokens < before + kLeastStateGain || !has_room()) continue;
        saves_.emplace_back(tokens, Rows());
        count += state_rows_;
      }
    }
    return {std::move(held), std::min(count + options_.spare_rows, capacity)};
  }

  Scheduler& scheduler_;
  KvMemory& memory_;
  const Prompt& prompt_;
  const PrefillOptions& options_;
  const Interrupt& interrupt_;
  const int size_ = prompt_.tokens.size();
  const int state_rows_ = scheduler_.model().config().state_rows();
  const PromptPrefixes prefixes_{memory_, prompt_, options_};

  int cached_ = 0;
  Rows resumed_;
  std::vector<std::pair<int, Rows>> saves_;  // each after so many tokens
  PrefillResult result_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<AdmittedPrompt>> AdmitHybridPrompt(Scheduler& scheduler,
                                                                  KvMemory& memory,
                                                                  const Prompt& prompt,
                                                                  const PrefillOptions& options,
                                                                  const Interrupt& interrupt) {
  auto admitted = std::make_unique<HybridPrompt>(scheduler, memory, prompt, options, interrupt);
  RETURN_IF_ERROR(admitted->Admit());
  return admitted;
}

}  // namespace memshift
