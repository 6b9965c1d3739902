// `memshift eval head-examples`: what the trainer of a retention head learns from. It comes from
// the corrector's own turns, so the head meets in service what it met in training.
#pragma once

#include <string>

#include "eval/sessions/session_runner.h"

namespace memshift {

// Writes an example for each turn that `intentkv` prunes: a line of JSON with `format` (1),
// `model_fingerprint`, `head_dim`, `candidates` and `latest`, and then little-endian floats. They
// are the fields of HeadInputs, a label for each candidate, and its score by the runner's head, or
// else by the rule. A label is 1 if the token is part of a value in one of the next five calls.
absl::Status WriteHeadExamples(const SessionRunOptions& options, const std::string& path);

}  // namespace memshift
