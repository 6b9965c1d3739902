// The examples that the programs beside this file fit weights on.
#pragma once

#include <string>
#include "core/model/runtime_options.h"
#include "eval/locomo/cases.h"
#include "eval/sessions/session_runner.h"

namespace memshift {

// For fit_cues.py: a line of JSON with the present weights, and then a row of float32 for each
// token of each question's notes. That has its cues, the question's number, and the attention that
// the question pays it.
absl::Status WriteNeedExamples(const RuntimeOptions& model, const LocomoSample& sample,
                               const std::string& path);

// `memshift eval head-examples`: what the trainer of a retention head learns from. It comes from
// the corrector's own turns, so the head meets in service what it met in training.
// Writes an example for each turn that the rule prunes: a line of JSON with `format` (1),
// `model_fingerprint`, `head_dim`, `candidates` and `latest`, and then little-endian floats. They
// are the fields of HeadInputs, a label for each candidate, and its score by the runner's head, or
// else by the rule. For `intentkv-learned` a label is 1 if the token is part of a value in one of
// the next five calls. For `recall-learned` it is 1 if the unpruned reply attends to it enough to
// earn it a place in the budget.
absl::Status WriteHeadExamples(const SessionRunOptions& options, const std::string& retention,
                               const std::string& path);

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
