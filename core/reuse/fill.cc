#include "core/reuse/fill.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/reuse/question.h"

namespace memshift {
namespace {

bool AnyStale(const std::vector<bool>& stale, int first, int end) {
  while (first < end && !stale[first]) ++first;
  return first < end;
}

class Filler {
 public:
  Filler(Scheduler& scheduler, KvPool& pool, const PrefillOptions& options, Fill& fill,
         PrefillReport& report)
      : scheduler_(scheduler), pool_(pool), options_(options), fill_(fill), report_(report) {
    for (const ReusedChunk& reuse : sequence_.reused) reused_ += reuse.chunk->tokens();
  }

  absl::Status Run() {
    const absl::Time start = absl::Now();
    const absl::Duration queued_before = report_.queue_time;
    Repair repair{.ratio = Ratio(),
                  .layers = layers_,
                  .prompt = fill_.tokens,
                  .chunks = sequence_.reused,
                  .scout = [this] { return Scout(); },
                  .attend = [this] { return Attend(); }};
    for (const ReusedChunk& reuse : sequence_.reused) {
      const auto first = fill_.needed.begin() + reuse.first_entry;
      repair.needed.insert(repair.needed.end(), first, first + reuse.chunk->tokens());
      std::fill_n(fill_.stale.begin() + reuse.first_entry, reuse.chunk->tokens(), true);
    }
    if (!sequence_.reused.empty()) RETURN_IF_ERROR(options_.ChosenMethod().plan(repair));
    sequence_.regressions = std::move(repair.regressions);
    ComputeFreshTextAnd(repair.probes);
    for (const ComputedToken& token : sequence_.computed) fill_.stale[token.entry] = false;
    RETURN_IF_ERROR(RunPass({.sequences = {&sequence_}, .on_layer = fill_.on_layer}));
    report_.compute_time += absl::Now() - start - (report_.queue_time - queued_before);
    return absl::OkStatus();
  }

 private:
  // Missing notes leave their probes to the others. With fewer probes than a run without the fault,
  // the regression often ends further from full prefill, though more is computed.
  double Ratio() const {
    const double lent = static_cast<double>(report_.missed_tokens) / std::max(reused_, 1);
    return std::min(1.0, options_.ChosenRatio() * (1 + lent));
  }

  // The scout leaves fresh KV for every token up to its last layer, so chunks load from the next.
  absl::Status Scout() {
    const ReusedChunk& last = sequence_.reused.back();
    ComputeRange(0, last.first_entry + last.chunk->tokens());
    RETURN_IF_ERROR(RunPass({.sequences = {&sequence_}, .kind = PassKind::kScout}));
    sequence_.computed.clear();
    for (ReusedChunk& reuse : sequence_.reused) reuse.first_layer = kFirstDriftingLayer + 1;
    report_.cost += static_cast<double>(kFirstDriftingLayer) / layers_;
    return absl::OkStatus();
  }

  absl::Status Attend() {
    Question question(sequence_, fill_.tokens, fill_.held);
    Sequence& asked = question.sequence();
    RETURN_IF_ERROR(RunPass({.sequences = {&asked}, .kind = PassKind::kAttention}));
    for (size_t i = 0; i < asked.reused.size(); ++i) {
      sequence_.reused[i].attention = std::move(asked.reused[i].attention);
    }
    report_.cost += static_cast<double>(asked.computed.size()) / reused_;
    return absl::OkStatus();
  }

  void ComputeFreshTextAnd(const std::vector<int32_t>& probes) {
    int next = 0;
    int passed = 0;  // reused tokens
    auto probe = probes.begin();
    for (const ReusedChunk& reuse : sequence_.reused) {
      ComputeRange(next, reuse.first_entry);
      next = reuse.first_entry + reuse.chunk->tokens();
      passed += reuse.chunk->tokens();
      for (; probe != probes.end() && *probe < passed; ++probe) {
        const int entry = next - (passed - *probe);
        ComputeRange(entry, entry + 1);
      }
    }
    ComputeRange(next, size_);
    // A prompt that ends in a memory still needs its last token's logits.
    if (sequence_.computed.empty() || sequence_.computed.back().entry != size_ - 1) {
      ComputeRange(size_ - 1, size_);
    }
    const int fresh = std::ranges::count(fill_.held, false) - reused_;
    const int probed = sequence_.computed.size() - fresh;
    report_.fresh_tokens += fresh;
    report_.probe_tokens += probed;
    report_.repaired_tokens += reused_ - probed;
    if (reused_ > 0) report_.cost += static_cast<double>(probed) / reused_;
  }

  void ComputeRange(int first, int end) {
    for (int entry = first; entry < end; ++entry) {
      if (!fill_.held[entry]) sequence_.Compute(entry, fill_.tokens.subspan(entry, 1));
    }
  }

  absl::Status RunPass(PassRequest request) {
    request.pool = &pool_;
    request.priority = options_.priority;
    request.tenant = options_.tenant;
    request.interrupt = fill_.interrupt;
    ASSIGN_OR_RETURN(const absl::Duration waited, scheduler_.Run(request));
    report_.queue_time += waited;
    return absl::OkStatus();
  }

  Scheduler& scheduler_;
  KvPool& pool_;
  const PrefillOptions& options_;
  Fill& fill_;
  PrefillReport& report_;
  Sequence& sequence_ = fill_.sequence;
  const int size_ = fill_.tokens.size();
  const int layers_ = scheduler_.model().config().depth();
  int reused_ = 0;  // tokens of the chunks
};

}  // namespace

std::vector<int> WantedMemories(const Model& model, const Prompt& prompt,
                                const PrefillOptions& options, PrefillReport& report,
                                const std::function<bool(const PromptMemory&)>& is_new) {
  std::vector<int> wanted;
  int reusable = 0;
  for (int i = 0; i < prompt.memories.size() && options.mode == Mode::kRepair; ++i) {
    if (is_new(prompt.memories[i])) reusable += prompt.memories[wanted.emplace_back(i)].tokens;
  }
  report.below_break_even = !wanted.empty() && !options.WorthRepairing(model, reusable);
  return report.below_break_even ? std::vector<int>() : wanted;
}

std::vector<ReusedChunk> PlaceChunks(const Prompt& prompt, const std::vector<int>& wanted,
                                     const Chunks& chunks, PrefillReport& report) {
  std::vector<ReusedChunk> reused;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const PromptMemory& note = prompt.memories[wanted[i]];
    if (chunks[i] == nullptr) {
      report.missed_tokens += note.tokens;
      continue;
    }
    MEMSHIFT_CHECK(chunks[i]->tokens() == note.tokens);
    reused.push_back({chunks[i], note.first, note.first});
  }
  report.chunk_hits += reused.size();
  report.chunk_misses += wanted.size() - reused.size();
  return reused;
}

std::vector<bool> NeededTokens(const PrefillOptions& options, int tokens) {
  std::vector<bool> needed(tokens);
  if (!options.choice) return needed;
  for (const Passage& passage : options.choice->passages) {
    std::fill_n(needed.begin() + passage.span.first, passage.span.tokens, passage.needed);
  }
  return needed;
}

std::vector<int32_t> NewlyNeeded(const PrefillOptions& options, const std::vector<bool>& stale) {
  std::vector<int32_t> tokens;
  if (!options.choice) return tokens;
  for (const Passage& passage : options.choice->passages) {
    const int end = std::min<int>(passage.span.end(), stale.size());
    if (!passage.needed || !AnyStale(stale, passage.span.first, end)) continue;
    for (int32_t token = passage.span.first; token < end; ++token) tokens.push_back(token);
  }
  return tokens;
}

std::vector<TokenSpan> StalePassages(const PrefillOptions& options,
                                     const std::vector<bool>& stale) {
  std::vector<TokenSpan> spans;
  if (!options.choice) return spans;
  for (const Passage& passage : options.choice->passages) {
    if (AnyStale(stale, passage.span.first, passage.span.end())) spans.push_back(passage.span);
  }
  return spans;
}

absl::Status FillRows(Scheduler& scheduler, KvPool& pool, const PrefillOptions& options, Fill& fill,
                      PrefillReport& report) {
  return Filler(scheduler, pool, options, fill, report).Run();
}

}  // namespace memshift
