#pragma once

#include "core/model/runtime_options.h"
#include "eval/locomo/cases.h"

namespace memshift {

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
