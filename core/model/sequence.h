// What one request asks of a forward pass. Full prefill, repair, chunk encoding and decode differ
// only in these fields.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/kv/chunk.h"
#include "core/model/page_rows.h"
#include "core/model/sampler.h"
#include "core/text/tokenizer/token.h"
#include "kernels/recurrent_ops.h"

namespace memshift {

// A token that runs through the layers.
struct ComputedToken {
  int32_t entry;  // in the slot map
  int32_t position;
  TokenId token;
};

// A stored chunk that fills consecutive entries of the slot map. In each layer from `first_layer`:
//   offset = mean over `samples` of (fresh - stored)        per side, before RoPE
//   row[j] = stored[j] + weights[j] * offset                for each token that is not computed
struct ReusedChunk {
  std::shared_ptr<const Chunk> chunk;
  int32_t first_entry = 0;
  int32_t first_position = 0;
  int first_layer = 0;
  std::array<std::vector<int32_t>, kSides> samples;  // computed tokens, from the chunk's start
  std::vector<float> weights;                        // [tokens, 2], or empty for all ones
  bool is_history = false;                           // a session's own rows, and not a note

  std::vector<float> attention;  // Result of an attention pass, per token.
  // Results of a scouting pass, per side and token.
  std::array<std::vector<float>, kSides> divergence;  // |fresh - stored| over all KV heads
  std::array<std::vector<int32_t>, kSides> ranks;     // 0 for the most divergent
};

// Reused tokens that are corrected by regression from their samples, in place of an offset. Tokens
// are counted through all of a sequence's chunks.
struct Regression {
  int first_token = 0;
  int tokens = 0;
  std::vector<int32_t> samples;  // computed tokens: from 1 to kMostSamples
  int feature_layer = FitGroup::kEachLayer;
  FitKernel kernel{};
};

// What a complete pass measures of a sequence's last computed tokens, for a retention rule.
struct Watch {
  enum class Kind { kNothing, kMeanQuery, kAttention };

  Kind kind = Kind::kNothing;
  int rows = 0;  // the most tokens to take
};

// A hybrid's recurrent states, each as its ModelConfig::state_rows pool rows.
struct StateUse {
  struct Write {
    size_t after;  // how many of the computed tokens
    std::span<const int32_t> slots;
  };

  std::span<const int32_t> from;  // before the computed tokens; empty at a prompt's start
  // From 1 to RecurrentSpan::kMostWrites, in order. The last may be `from`, leaves out at most the
  // last token, and carries the state from one slice of a prefill to the next.
  std::vector<Write> writes;
};

struct Sequence {
  // The slot map: the pool row of each token, in position order. An entry that is neither computed
  // nor in a reused chunk already holds its KV.
  std::span<const int32_t> slots;
  std::vector<ComputedToken> computed;  // at least one, by rising entry
  std::vector<ReusedChunk> reused;      // by rising entry
  std::vector<Regression> regressions;
  // Receives the KV of the last computed tokens, as many as it has.
  Chunk* capture = nullptr;
  // How many of the last computed tokens need logits.
  int logit_rows = 1;

  // Where a session has gaps: the true position for each that `computed` and `reused` name.
  std::span<const int32_t> true_positions;
  Watch watch;
  bool decodes = false;  // one token of an answer, as in AttendOp
  const PagedRows* paged = nullptr;
  // Whether each computed token picks its own paged rows, as in ScanPagesOp. All of those must then
  // stand before it, and outside any window. Otherwise it reads them all.
  bool scans = false;

  // A hybrid needs it. Its computed tokens are then consecutive, and it reuses and watches nothing.
  StateUse state;

  // Only where ForwardPass::CanDraw, for one computed token. `logits` then stay empty unless the
  // rule keeps them, or does not admit the token.
  std::optional<DrawRule> draw;

  std::vector<float> logits;  // Result: [logit_rows, vocabulary].
  TokenId drawn = 0;          // Result of `draw`.
  // Result: the mean query after RoPE, as [layers, query heads, head_dim]; or the attention paid
  // to each entry, summed over layers and heads.
  std::vector<float> watched;
  // Result: the bytes of pages that attention read, in pool rows of the same size.
  double paged_reads = 0;

  int32_t TruePosition(int32_t position) const {
    return true_positions.empty() ? position : true_positions[position];
  }

  // Computes `tokens` at consecutive entries from `first`, with positions equal to entries.
  void Compute(int first, std::span<const TokenId> tokens) {
    for (const TokenId token : tokens) {
      computed.push_back({first, first, token});
      ++first;
    }
  }
};

enum class PassKind {
  kComplete,
  // Computes every token of the reused chunks, but only up to the KV of kFirstDriftingLayer, and
  // measures how far that is from the stored KV.
  kScout,
  // Sums, over all layers and heads, the attention that the computed tokens pay to each reused one.
  kAttention,
  kEncoding,  // As kComplete, but with the model's encoding adapter if it has one.
};

// Layer 0's KV depends on the token alone.
inline constexpr int kFirstDriftingLayer = 1;

}  // namespace memshift
