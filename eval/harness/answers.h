// Greedy answers to several prompts at once, and the logits along a given answer.
#pragma once

#include <span>
#include <vector>

#include "core/schedule/scheduler.h"

namespace memshift {

// KL is averaged over this many tokens of the reference's answer, or all of a shorter one.
inline constexpr int kScoredTokens = 20;

struct Draft {
  Rows rows;  // the prompt's KV, and room for `most_tokens`
  int prompt_tokens = 0;
  int most_tokens = 0;
  std::vector<TokenId> tokens;  // so far; the stop token counts as one
  std::vector<float> next;      // the logits of the next token
  std::vector<float> logits;    // those of its first kScoredTokens tokens
};

class Answerer {
 public:
  Answerer(Scheduler& scheduler, KvPool& pool, const Interrupt& interrupt)
      : scheduler_(scheduler), pool_(pool), interrupt_(interrupt) {}

  // Takes each draft's likeliest token until it stops or is full.
  absl::Status Finish(std::span<Draft> drafts) const;

  // Fills the logits of empty drafts as if they had given the references' answers. Each is left
  // where it would first have chosen another token, ready for Finish.
  absl::Status Follow(std::span<Draft> drafts, std::span<const Draft> references) const;

 private:
  absl::Status Run(std::span<Sequence> sequences) const;

  Scheduler& scheduler_;
  const ModelConfig& config_ = scheduler_.model().config();
  KvPool& pool_;
  const Interrupt& interrupt_;
};

}  // namespace memshift
