// Answers the same prompts with exact prefix caching and with each variant of reuse, through the
// corrector's own prefill. The two sides have their own pools and caches.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "eval/harness/case.h"
#include "eval/harness/chunk_library.h"
#include "eval/harness/variant.h"

namespace memshift {

struct Outcome {
  double kl = 0;           // from the reference, along its answer
  double top1 = 1;         // the share of those tokens that it would have chosen too
  double cost = 1;         // with what the guard computed during the answer
  double ttft_ms = 0;      // to the first token that would be sent
  double total_ms = 0;     // to the last; 0 if the answer was not timed
  double stepped_in = 0;   // 1 if the guard did
  double chunk_bytes = 0;  // of the memories, as stored
  std::string answer;
};

// Sets `kl` and `top1`, from the logits that lead to each token of the reference's answer.
void ScoreAlong(const Draft& reference, std::span<const float> logits, Outcome& outcome);

struct TrialSizes {
  int64_t kv_pool = 0;      // as Runtime::PoolRows takes it, for each side
  int64_t chunk_cache = 0;  // 0 is four times the back end's default
};

struct TrialOptions {
  TrialSizes sizes;
  bool generate = true;  // False leaves the variants' answers empty.
  bool timed = false;    // Answers one case at a time, so that its last token can be timed.
  // With one variant: it keeps repaired prefixes from case to case, as a server does.
  bool keeps_repaired = false;
  bool cold = false;  // A memory is computed in place at its first use.
  Interrupt interrupt = Uninterrupted;
};

class Trial {
 public:
  // For each case: the reference's outcome, and then each variant's.
  using Results = std::vector<std::vector<Outcome>>;

  static absl::StatusOr<std::unique_ptr<Trial>> Create(const Runtime& runtime,
                                                       std::vector<Variant> variants,
                                                       TrialOptions options);

  // OUT_OF_RANGE unless the case and its answer fit the model's context and the pool.
  absl::Status Check(const Case& given) const;

  // Runs some of the first cases, at least one, which must have passed Check. They are answered
  // together, and later calls take more. `on_progress` is told how many cases' work is done.
  absl::StatusOr<Results> RunSome(std::span<const Case> cases,
                                  const std::function<void(double)>& on_progress);

  // Of all that the variants' outcomes depend on, but the cases.
  absl::StatusOr<std::string> Digest();

 private:
  Trial(const Runtime& runtime, std::vector<Variant> variants, TrialOptions options)
      : runtime_(runtime), variants_(std::move(variants)), options_(std::move(options)) {}

  absl::StatusOr<PrefillResult> Start(KvMemory& memory, const Case& given, PrefillOptions options,
                                      const Chunks& chunks, Outcome& outcome) const;
  absl::StatusOr<Draft> DraftOf(KvMemory& memory, const Case& given,
                                const PrefillResult& prefill) const;
  absl::Status AnswerGuarded(const Case& given, PrefillResult prefill, Outcome& outcome) const;
  absl::StatusOr<std::vector<Chunks>> FindChunks(const Variant& variant,
                                                 std::span<const Case> cases);
  absl::Status Compare(const Variant& variant, std::span<const Case> cases,
                       std::span<const Draft> references, Results& results);
  std::string AnswerText(std::span<const TokenId> tokens) const;

  const Runtime& runtime_;
  const std::vector<Variant> variants_;
  const TrialOptions options_;
  std::unique_ptr<KvMemory> reference_memory_;
  std::unique_ptr<KvMemory> memory_;
  std::optional<ChunkLibrary> library_;
  absl::flat_hash_set<std::string> used_notes_;  // if cold
  size_t batch_cases_ = 1;
};

}  // namespace memshift
