// Chooses the notes that an answer will need, so that they are computed whole. Stored KV keeps a
// note's gist, but not which of several like notes a value belongs to.
#pragma once

#include <vector>

#include "core/reuse/prompt.h"
#include "core/schedule/runtime.h"

namespace memshift {

enum class Caution {
  kNormal,    // for an answer that an AnswerGuard checks as it is drawn
  kCautious,  // for one that nothing checks
};

// A note, or some sentences of a long one.
struct Passage {
  TokenSpan span;
  int memory = 0;
  bool needed = false;
};

struct Choice {
  void NeedAll() {
    for (Passage& passage : passages) passage.needed = true;
  }

  Caution caution = Caution::kNormal;
  std::vector<Passage> passages;  // They cover the memories, in order.
  bool unclear = false;           // The question points at no few passages, so all are needed.
};

// It depends on the prompt alone, and runs no pass.
absl::StatusOr<Choice> ChoosePassages(const Runtime& runtime, const Prompt& prompt,
                                      Caution caution);

}  // namespace memshift
