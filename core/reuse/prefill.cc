#include "core/reuse/prefill.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/reuse/prompt_prefixes.h"
#include "core/reuse/question.h"

namespace memshift {
namespace {

// One request, from admission to its logits.
class PrefillRun {
 public:
  PrefillRun(Batcher& batcher, KvMemory& memory, const Prompt& prompt,
             const PrefillOptions& options, const PrefillHooks& hooks)
      : batcher_(batcher), memory_(memory), prompt_(prompt), options_(options), hooks_(hooks) {}

  absl::StatusOr<PrefillResult> Run() {
    const PromptPrefixes prefixes(memory_, prompt_, options_);
    RETURN_IF_ERROR(Admit(prefixes));
    RETURN_IF_ERROR(hooks_.on_admitted());
    if (options_.mode == Mode::kRepair) FetchChunks();
    RETURN_IF_ERROR(Compute());
    const int exact_tokens = report_.session_tokens > 0 ? report_.exact_tokens
                             : sequence_.reused.empty() ? size_
                                                        : sequence_.reused.front().first_entry;
    prefixes.Keep(rows_, exact_tokens);
    return PrefillResult{std::move(rows_), std::move(sequence_.logits), report_};
  }

 private:
  absl::Status Admit(const PromptPrefixes& prefixes) {
    const absl::Time start = absl::Now();
    ASSIGN_OR_RETURN(rows_, memory_.admission().Admit(size_, hooks_.interrupt, [&] {
      PromptPrefixes::Match match = prefixes.Find();
      cached_ = match.rows.size();
      report_.exact_tokens = match.exact_tokens;
      report_.session_tokens = cached_ - match.exact_tokens;
      return std::move(match.rows);
    }));
    sequence_.slots = rows_.slots();
    report_.queue_time = absl::Now() - start;
    return absl::OkStatus();
  }

  void FetchChunks() {
    std::vector<int> wanted;
    int reusable = 0;
    for (size_t i = 0; i < prompt_.memories.size(); ++i) {
      if (prompt_.memories[i].first < cached_) continue;
      wanted.push_back(i);
      reusable += prompt_.memories[i].tokens;
    }
    if (wanted.empty()) return;
    report_.below_break_even = options_.method == nullptr && !options_.ratio &&
                               reusable < batcher_.model().backend().traits().break_even_tokens;
    if (report_.below_break_even) return;

    const absl::Time start = absl::Now();
    const auto chunks = hooks_.fetch(wanted);
    for (size_t i = 0; i < wanted.size(); ++i) {
      const PromptMemory& note = prompt_.memories[wanted[i]];
      if (chunks[i] == nullptr) continue;
      MEMSHIFT_CHECK(chunks[i]->tokens() == note.tokens);
      sequence_.reused.push_back({chunks[i], note.first, note.first});
      reused_ += note.tokens;
    }
    report_.chunk_hits = sequence_.reused.size();
    report_.chunk_misses = wanted.size() - sequence_.reused.size();
    report_.fetch_time = absl::Now() - start;
  }

  absl::Status Compute() {
    const absl::Time start = absl::Now();
    const absl::Duration queued_before = report_.queue_time;
    Repair repair{.ratio = options_.ChosenRatio(),
                  .layers = layers_,
                  .prompt = prompt_.tokens,
                  .chunks = sequence_.reused,
                  .scout = [this] { return Scout(); },
                  .attend = [this] { return Attend(); }};
    if (!sequence_.reused.empty()) RETURN_IF_ERROR(options_.ChosenMethod().plan(repair));
    sequence_.regressions = std::move(repair.regressions);
    ComputeFreshTextAnd(repair.probes);
    PassRequest request{.sequences = {&sequence_}};
    if (hooks_.on_layer)
      request.on_layer = [this](int layer) { return hooks_.on_layer(layer, rows_); };
    RETURN_IF_ERROR(RunPass(request));
    report_.compute_time = absl::Now() - start - (report_.queue_time - queued_before);
    return absl::OkStatus();
  }

  // The scout leaves fresh KV for every token up to its last layer, so chunks load from the next.
  absl::Status Scout() {
    const ReusedChunk& last = sequence_.reused.back();
    ComputeRange(cached_, last.first_entry + last.chunk->tokens());
    RETURN_IF_ERROR(RunPass({.sequences = {&sequence_}, .kind = PassKind::kScout}));
    sequence_.computed.clear();
    for (ReusedChunk& reuse : sequence_.reused) reuse.first_layer = kFirstDriftingLayer + 1;
    report_.cost += static_cast<double>(kFirstDriftingLayer) / layers_;
    return absl::OkStatus();
  }

  absl::Status Attend() {
    Question question(sequence_, prompt_.tokens, cached_);
    Sequence& asked = question.sequence();
    RETURN_IF_ERROR(RunPass({.sequences = {&asked}, .kind = PassKind::kAttention}));
    for (size_t i = 0; i < asked.reused.size(); ++i) {
      sequence_.reused[i].attention = std::move(asked.reused[i].attention);
    }
    report_.cost += static_cast<double>(asked.computed.size()) / reused_;
    return absl::OkStatus();
  }

  void ComputeFreshTextAnd(const std::vector<int32_t>& probes) {
    int next = cached_;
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
    report_.fresh_tokens = size_ - cached_ - reused_;
    report_.probe_tokens = sequence_.computed.size() - report_.fresh_tokens;
    report_.repaired_tokens = reused_ - report_.probe_tokens;
    if (reused_ > 0) report_.cost += static_cast<double>(report_.probe_tokens) / reused_;
  }

  void ComputeRange(int first, int end) {
    sequence_.Compute(first, std::span(prompt_.tokens).subspan(first, end - first));
  }

  absl::Status RunPass(PassRequest request) {
    request.pool = &memory_.pool();
    request.priority = options_.priority;
    request.interrupt = hooks_.interrupt;
    ASSIGN_OR_RETURN(const absl::Duration waited, batcher_.Run(request));
    report_.queue_time += waited;
    return absl::OkStatus();
  }

  Batcher& batcher_;
  KvMemory& memory_;
  const Prompt& prompt_;
  const PrefillOptions& options_;
  const PrefillHooks& hooks_;
  const int size_ = prompt_.tokens.size();
  const int layers_ = batcher_.model().config().layers;
  int cached_ = 0;
  int reused_ = 0;  // tokens of the chunks
  Rows rows_;
  Sequence sequence_;
  PrefillReport report_;
};

}  // namespace

absl::StatusOr<PrefillResult> Prefill(Batcher& batcher, KvMemory& memory, const Prompt& prompt,
                                      const PrefillOptions& options, const PrefillHooks& hooks) {
  return PrefillRun(batcher, memory, prompt, options, hooks).Run();
}

}  // namespace memshift
