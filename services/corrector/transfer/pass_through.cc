#include "services/corrector/transfer/pass_through.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "absl/hash/hash.h"
#include "absl/types/span.h"

namespace memshift {
namespace {

constexpr int kBlockTokens = 16;
constexpr int kEntryHashes = 64;  // as large as an entry without any
// Where the two are close the engine gets the prompt, since its answer is exact.
constexpr double kLeastGain = 1.1;

std::vector<size_t> HashBlocks(const std::string& salt, std::span<const TokenId> tokens) {
  std::vector<size_t> hashes;
  size_t hash = absl::HashOf(salt);
  for (; tokens.size() >= kBlockTokens; tokens = tokens.subspan(kBlockTokens)) {
    hash = absl::HashOf(hash, absl::MakeConstSpan(tokens.data(), kBlockTokens));
    hashes.push_back(hash);
  }
  return hashes;
}

bool MayHold(const v1::EngineCosts& engine, const std::string& salt) {
  return engine.keeps_prefixes() &&
         (!engine.has_kept() || std::ranges::count(engine.kept().salts(), salt) > 0);
}

CostPoints ByWork(const ModelConfig& config, CostPoints by_tokens) {
  for (v1::CostPoint& point : by_tokens)
    point.set_amount(PrefillWork(config, point.amount(), point.amount()));
  return by_tokens;
}

}  // namespace

bool PassThrough::IsFaster(const v1::EngineCosts& engine, const Salts& salts,
                           std::span<const TokenId> tokens, Outlook outlook) {
  const int size = tokens.size();
  const int held = MayHold(engine, salts.exact) ? Held(salts.exact, tokens).value_or(0) : 0;
  // A start that has passed through before, and that the engine must compute yet again, counts as
  // cached here. It then is, for the user's later conversations.
  if (const int recurs = Held(salts.user, tokens).value_or(0); recurs > held + kBlockTokens)
    outlook.cached = std::max(outlook.cached, std::min(recurs, size - 1 - outlook.spared));
  const auto alone =
      SecondsFor(ByWork(config_, engine.prefill()), PrefillWork(config_, size - held, size));
  const auto loading = SecondsFor(engine.load(), size - (outlook.is_exact ? held : 0));
  const auto computing = planner_.SecondsToCompute(outlook);
  spdlog::debug("of {} tokens the engine would take {:.3f} s, or {:.3f} s after {:.3f} s here",
                size, alone.value_or(NAN), loading.value_or(NAN), computing.value_or(NAN));
  if (!alone || !loading || *alone >= kLeastGain * (computing.value_or(0) + *loading)) return false;
  // A way that is never taken is never measured again, so one slow trial could rule it out for
  // good. Where reuse ought to win, it is therefore tried at the 1st, 2nd, 4th... refusal of each
  // size.
  const bool ought_to_win = 2 * (size - outlook.cached - outlook.spared) < size - held &&
                            *alone > 2 * engine.load(0).seconds();
  return !ought_to_win || !std::has_single_bit(++refusals_[std::ilogb(size)]);
}

std::optional<int> PassThrough::Held(const std::string& salt, std::span<const TokenId> tokens) {
  const auto given = by_salt_.Find(salt);
  if (given == nullptr) return std::nullopt;
  const auto end = std::ranges::mismatch(given->hashes, HashBlocks(salt, tokens)).in1;
  const int held = end == given->hashes.end() ? given->tokens + given->answer_tokens
                                              : kBlockTokens * (end - given->hashes.begin());
  return std::min<int>(held, tokens.size() - 1);
}

void PassThrough::NotePrompt(const std::string& tenant, const std::string& salt,
                             std::span<const TokenId> tokens) {
  if (salt.empty()) return;
  const auto given = std::make_shared<Given>();
  given->hashes = HashBlocks(salt, tokens);
  given->tokens = tokens.size();
  by_salt_.Erase(salt);
  by_salt_.Insert(tenant, salt, given, given->hashes.size() + kEntryHashes);
}

void PassThrough::NoteAnswer(const std::string& salt, int tokens) {
  if (const auto given = by_salt_.Find(salt))
    given->answer_tokens = std::clamp(tokens, 0, config_.context);
}

}  // namespace memshift
