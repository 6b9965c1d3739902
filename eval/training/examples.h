// What fit_cues.py reads: a line of JSON with the present weights, and then rows of float32.
#pragma once

#include <string>
#include "core/model/runtime_options.h"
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

// `memshift eval head-examples`: what the trainer of a retention head learns from. It comes from
// the corrector's own turns, so the head meets in service what it met in training.
// Writes an example for each turn that `intentkv` prunes: a line of JSON with `format` (1),
// `model_fingerprint`, `head_dim`, `candidates` and `latest`, and then little-endian floats. They
// are the fields of HeadInputs, a label for each candidate, and its score by the runner's head, or
// else by the rule. A label is 1 if the token is part of a value in one of the next five calls.
absl::Status WriteHeadExamples(const SessionRunOptions& options, const std::string& path);

struct AdapterExampleOptions {
  RuntimeOptions runtime;
  std::string context = "default";  // as LoadEncodingContext takes it
  // The prompts are those of a log of requests, or else LoCoMo's.
  std::string log;
  std::string server;  // of the notes that the log names by id alone
  LocomoSample locomo;
};

// The JSON that train_encoding_adapter.py reads: prompts as the corrector would tokenize them.
absl::StatusOr<std::string> MakeAdapterExamples(const AdapterExampleOptions& options);

}  // namespace memshift
