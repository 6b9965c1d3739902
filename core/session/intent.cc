#include "core/session/intent.h"

#include <cmath>
#include <numeric>

#include "core/model/pool_rows.h"

namespace memshift {
namespace {

constexpr size_t kRememberedTurns = 4;

void ToUnitRows(std::vector<float>& rows, size_t dim) {
  for (auto row = rows.begin(); row != rows.end(); row += dim) {
    const float length = std::sqrt(std::inner_product(row, row + dim, row, 0.0F));
    for (size_t i = 0; i < dim && length > 0; ++i) row[i] /= length;
  }
}

std::vector<int32_t> SlotsOf(const Session& session, std::span<const int32_t> tokens) {
  std::vector<int32_t> slots(tokens.size());
  for (size_t i = 0; i < tokens.size(); ++i) slots[i] = session.places[tokens[i]].slot;
  return slots;
}

absl::StatusOr<std::vector<float>> RuleScores(const Pruning& pruning) {
  const SessionContext& context = pruning.context;
  const std::vector<float>& queries = pruning.session.intents.back().rows;
  std::vector<float> scores;
  RETURN_IF_ERROR(context.OnDevice(pruning.tenant, [&] {
    ASSIGN_OR_RETURN(scores, AttentionTo(context.model(), context.memory.pool(),
                                         SlotsOf(pruning.session, pruning.candidates), queries));
    return absl::OkStatus();
  }));
  return scores;
}

}  // namespace

void RememberIntent(const Observation& seen, Session& session) {
  std::vector<float> rows(seen.watched.begin(), seen.watched.end());
  if (!session.intents.empty()) {
    for (size_t i = 0; i < rows.size(); ++i) {
      rows[i] += std::exp(-0.5F) * session.intents.back().rows[i];
    }
  }
  ToUnitRows(rows, seen.head_dim);
  session.intents.push_back({seen.live.back() + 1, std::move(rows)});
  if (session.intents.size() > kRememberedTurns) session.intents.pop_front();
}

absl::StatusOr<Ranking> RankByIntent(const Pruning& pruning) {
  ASSIGN_OR_RETURN(const std::vector<float> scores, RuleScores(pruning));
  return RankEach(pruning.candidates, scores);
}

absl::StatusOr<HeadInputs> GatherHeadInputs(const Pruning& pruning) {
  const SessionContext& context = pruning.context;
  const size_t dim = context.model().config().heads.head_dim;
  HeadInputs inputs{.intent = std::vector<float>(dim)};
  ASSIGN_OR_RETURN(inputs.rule, RuleScores(pruning));
  const std::vector<float>& intent = pruning.session.intents.back().rows;
  for (size_t i = 0; i < intent.size(); ++i)
    inputs.intent[i % dim] += intent[i] * dim / intent.size();
  const std::span latest(std::ranges::lower_bound(pruning.seen.live, pruning.latest),
                         pruning.seen.live.end());
  RETURN_IF_ERROR(context.OnDevice(pruning.tenant, [&] {
    const KvPool& pool = context.memory.pool();
    ASSIGN_OR_RETURN(inputs.keys,
                     MeanKeys(context.model(), pool, SlotsOf(pruning.session, pruning.candidates)));
    ASSIGN_OR_RETURN(inputs.latest_keys,
                     MeanKeys(context.model(), pool, SlotsOf(pruning.session, latest)));
    return absl::OkStatus();
  }));
  return inputs;
}

absl::StatusOr<Ranking> RankByHead(const Pruning& pruning) {
  ASSIGN_OR_RETURN(const HeadInputs inputs, GatherHeadInputs(pruning));
  std::vector<float> scores;
  RETURN_IF_ERROR(pruning.context.OnDevice(pruning.tenant, [&] {
    scores = pruning.context.head->Score(inputs);
    return absl::OkStatus();
  }));
  return RankEach(pruning.candidates, scores);
}

}  // namespace memshift
