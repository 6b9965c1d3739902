// The default method. It rests on two observations, and so needs no pass but the one.
//
// How much the answer needs a token can be guessed from the prompt's tokens (need.h). And what
// notes have in common (labels, dates, names) drifts most, and drifts alike in all of them, so one
// probe there stands for many tokens.
//
// Probes are picked one at a time, each where it meets the most need: all of its own, half that of
// each token that repeats it and its predecessor, and a twentieth of that of its passage. One
// regression from the probes, on the middle layer's stored KV, then corrects every layer.
#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "core/reuse/need.h"
#include "core/reuse/policies.h"

namespace memshift {
namespace {

constexpr double kRepeatShare = 0.5;
constexpr double kPassageShare = 0.05;
constexpr int kPassageTokens = 256;  // A passage is a note, or this much of a longer one.

// A session's history was computed behind nearly the same text, and drifts far less than a note.
// So it lends the notes up to this share of its probes.
constexpr double kLentShare = 0.6;

constexpr FitKernel kCoverKernel{.alike = 0.6F,
                                 .alike_nearby = 0.8F,
                                 .note = 0.1F,
                                 .note_alike = 0.3F,
                                 .adjacent = 0.2F,
                                 .ridge = 0.25F};

struct Candidate {
  double need;
  uint64_t pair;  // the token and its predecessor
  uint64_t passage;
};

std::vector<Candidate> Candidates(const Repair& repair) {
  const std::vector<double> need = EstimateNeed(repair);
  std::vector<Candidate> candidates;
  for (const ReusedChunk& reuse : repair.chunks) {
    for (int i = 0; i < reuse.chunk->tokens(); ++i) {
      const size_t at = reuse.first_position + i;
      const uint64_t before = i == 0 ? UINT32_MAX : repair.prompt[at - 1];
      candidates.push_back(
          {need[candidates.size()], before << 32 | repair.prompt[at], at - i % kPassageTokens});
    }
  }
  return candidates;
}

// The tokens of one regression, and the need that its probes have left.
class Coverage {
 public:
  explicit Coverage(std::span<const Candidate> candidates) : tokens_(candidates.size()) {
    absl::flat_hash_map<uint64_t, int> pairs;
    absl::flat_hash_map<uint64_t, int> passages;
    for (size_t i = 0; i < candidates.size(); ++i) {
      tokens_[i].need = candidates[i].need;
      tokens_[i].pair = Join(i, pairs, candidates[i].pair);
      tokens_[i].passage = Join(i, passages, candidates[i].passage);
    }
  }

  // A token must be left.
  int PickProbe() {
    int best = -1;
    double most = 0;
    for (int i = 0; i < tokens_.size(); ++i) {
      const Token& token = tokens_[i];
      const double met = token.need + kRepeatShare * (sets_[token.pair].need - token.need) +
                         kPassageShare * (sets_[token.passage].need - token.need);
      if (token.is_probe || (best >= 0 && met <= most)) continue;
      best = i;
      most = met;
    }
    Token& probe = tokens_[best];
    probe.is_probe = true;
    Meet(probe, 1);
    for (const int i : sets_[probe.pair].members) Meet(tokens_[i], kRepeatShare);
    for (const int i : sets_[probe.passage].members) Meet(tokens_[i], kPassageShare);
    return best;
  }

  // For a token that is computed anyway. It meets no need of others: a whole passage drifts unlike
  // the rest, and letting it stand for its repeats raises the KL by a fifth or more.
  void Exclude(int token) {
    tokens_[token].is_probe = true;
    Meet(tokens_[token], 1);
  }

 private:
  struct Token {
    double need;
    int pair;  // in `sets_`
    int passage;
    bool is_probe;
  };
  struct Set {
    std::vector<int> members;
    double need = 0;
  };

  int Join(int token, absl::flat_hash_map<uint64_t, int>& index, uint64_t key) {
    const auto [place, added] = index.try_emplace(key, sets_.size());
    Set& set = added ? sets_.emplace_back() : sets_[place->second];
    set.members.push_back(token);
    set.need += tokens_[token].need;
    return place->second;
  }

  void Meet(Token& token, double share) {
    const double met = share * token.need;
    token.need -= met;
    sets_[token.pair].need -= met;
    sets_[token.passage].need -= met;
  }

  std::vector<Token> tokens_;
  std::vector<Set> sets_;
};

// The needed tokens are probes too, and samples as far as a regression has room.
void AddNeeded(Repair& repair) {
  std::vector<int32_t> needed;
  for (int32_t token = 0; token < repair.needed.size(); ++token) {
    if (repair.needed[token]) needed.push_back(token);
  }
  for (Regression& group : repair.regressions) {
    const std::span own(std::ranges::lower_bound(needed, group.first_token),
                        std::ranges::lower_bound(needed, group.first_token + group.tokens));
    const size_t count = std::min(own.size(), kMostSamples - group.samples.size());
    for (size_t i = 0; i < count; ++i) group.samples.push_back(own[i * own.size() / count]);
  }
  repair.probes.insert(repair.probes.end(), needed.begin(), needed.end());
  std::ranges::sort(repair.probes);
}

void Cover(Repair& repair) {
  const std::vector<Candidate> candidates = Candidates(repair);
  for (const Regression& group : SplitIntoGroups(repair)) {
    Coverage coverage{std::span(candidates).subspan(group.first_token, group.tokens)};
    int others = group.tokens;
    for (int token = 0; token < group.tokens; ++token) {
      if (!repair.needed[group.first_token + token]) continue;
      coverage.Exclude(token);
      --others;
    }
    for (int left = ProbeCount(repair.ratio, others); left > 0; --left) {
      repair.probes.push_back(group.first_token + coverage.PickProbe());
    }
  }
  std::ranges::sort(repair.probes);
  Regress(kCoverKernel, repair.layers / 2, repair);
  AddNeeded(repair);
}

// The ratios of the notes and of the history, which together cost what `repair.ratio` would.
std::pair<double, double> SplitRatio(const Repair& repair) {
  double notes = 0;
  double history = 0;
  for (const ReusedChunk& reuse : repair.chunks) {
    (reuse.is_history ? history : notes) += reuse.chunk->tokens();
  }
  if (notes == 0 || history == 0) return {repair.ratio, repair.ratio};
  const double extra = std::min((1 - repair.ratio) * notes, kLentShare * repair.ratio * history);
  return {repair.ratio + extra / notes, repair.ratio - extra / history};
}

}  // namespace

absl::Status PlanCover(Repair& repair) {
  const auto [note_ratio, history_ratio] = SplitRatio(repair);
  int passed = 0;
  for (auto next = repair.chunks.begin(); next != repair.chunks.end();) {
    const bool is_history = next->is_history;
    const auto end =
        std::ranges::find(next, repair.chunks.end(), !is_history, &ReusedChunk::is_history);
    std::vector<ReusedChunk> alike(std::exchange(next, end), end);
    Repair own{is_history ? history_ratio : note_ratio, repair.layers, repair.prompt, alike};
    int tokens = 0;
    for (const ReusedChunk& reuse : alike) tokens += reuse.chunk->tokens();
    repair.needed.resize(std::max<size_t>(repair.needed.size(), passed + tokens));
    own.needed.assign(repair.needed.begin() + passed, repair.needed.begin() + passed + tokens);
    Cover(own);
    for (const int32_t probe : own.probes) repair.probes.push_back(passed + probe);
    for (Regression& group : own.regressions) {
      group.first_token += passed;
      for (int32_t& sample : group.samples) sample += passed;
      repair.regressions.push_back(std::move(group));
    }
    passed += tokens;
  }
  return absl::OkStatus();
}

}  // namespace memshift
