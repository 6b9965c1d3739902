#include "eval/harness/answers.h"

#include <algorithm>

#include "core/model/sampler.h"

namespace memshift {

absl::Status Answerer::Finish(std::span<Draft> drafts) const {
  std::vector<Draft*> open;
  for (Draft& draft : drafts) open.push_back(&draft);
  while (!open.empty()) {
    std::vector<Draft*> going;
    std::vector<Sequence> steps;
    for (Draft* draft : open) {
      if (draft->logits.size() < kScoredTokens * draft->next.size() &&
          draft->logits.size() == draft->tokens.size() * draft->next.size()) {
        draft->logits.insert(draft->logits.end(), draft->next.begin(), draft->next.end());
      }
      const TokenId token = draft->tokens.emplace_back(Likeliest(draft->next));
      if (draft->tokens.size() >= draft->most_tokens) continue;
      if (std::ranges::count(config_.stop_tokens, token) > 0) continue;
      const int entries = draft->prompt_tokens + draft->tokens.size();
      steps.push_back({.slots = draft->rows.slots().first(entries)});
      steps.back().Compute(entries - 1, {&token, 1});
      going.push_back(draft);
    }
    RETURN_IF_ERROR(Run(steps));
    open = std::move(going);
    for (size_t i = 0; i < open.size(); ++i) open[i]->next = std::move(steps[i].logits);
  }
  return absl::OkStatus();
}

absl::Status Answerer::Follow(std::span<Draft> drafts, std::span<const Draft> references) const {
  const size_t width = config_.vocabulary;
  const auto fed = [&](size_t i) -> int { return references[i].logits.size() / width - 1; };
  std::vector<Sequence> sequences;
  for (size_t i = 0; i < drafts.size(); ++i) {
    if (fed(i) == 0) continue;
    sequences.push_back({.slots = drafts[i].rows.slots(), .logit_rows = fed(i)});
    sequences.back().Compute(drafts[i].prompt_tokens,
                             std::span(references[i].tokens).first(fed(i)));
  }
  RETURN_IF_ERROR(Run(sequences));
  auto sequence = sequences.begin();
  for (size_t i = 0; i < drafts.size(); ++i) {
    Draft& draft = drafts[i];
    draft.logits = draft.next;
    if (fed(i) == 0) continue;
    draft.logits.insert(draft.logits.end(), sequence->logits.begin(), sequence->logits.end());
    (sequence++)->logits = std::vector<float>();
    const auto next = [&] {
      return std::span(draft.logits).subspan(draft.tokens.size() * width, width);
    };
    for (const TokenId token : std::span(references[i].tokens).first(fed(i))) {
      if (Likeliest(next()) != token) break;
      draft.tokens.push_back(token);
    }
    std::ranges::copy(next(), draft.next.begin());
  }
  return absl::OkStatus();
}

absl::Status Answerer::Run(std::span<Sequence> sequences) const {
  if (sequences.empty()) return absl::OkStatus();
  PassRequest request{.pool = &pool_, .interrupt = interrupt_};
  for (Sequence& sequence : sequences) request.sequences.push_back(&sequence);
  return scheduler_.Run(request).status();
}

}  // namespace memshift
