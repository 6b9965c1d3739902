// What fit_cues.py reads: a line of JSON with the present weights, and then rows of float32.
#pragma once

#include "eval/locomo/cases.h"
#include "eval/sessions/session_runner.h"

namespace memshift {

// A row for each word of each turn's history: its cues, and whether the next answer has the word,
// its pair, and it as a value. A label is -1 where another place of the word stands for it.
absl::Status WriteRecallExamples(const SessionRunOptions& options, const std::string& path);

// A row for each token of each question's notes: its cues, the question's number, and the attention
// that the question pays it.
absl::Status WriteNeedExamples(const RuntimeOptions& model, const LocomoSample& sample,
                               const std::string& path);

}  // namespace memshift
