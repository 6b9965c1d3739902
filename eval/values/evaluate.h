// `memshift eval values`. docs/judge/measuring.md gives the method.
#pragma once

#include <optional>
#include <string>
#include "eval/values/questions.h"

#include "eval/harness/summary.h"
#include "services/node/node.h"

namespace memshift::values {

struct Options {
  NodeOptions node;
  std::string split = "held-out";  // or "tuning"
  int questions = 400;
  int seed = 1;
  int timed = 65;    // The first questions, which are asked one at a time.
  int parallel = 8;  // for the others
  // As a request's: either leaves the answers unguarded.
  std::optional<std::string> method;
  std::optional<double> recompute;
  bool pasted = false;  // The notes are not marked, and each has been in two other places.
  bool noise_floor = true;
  std::string out = "memshift-eval";  // the folder of exact's answers and of a stopped run
  Interrupt interrupt = Uninterrupted;
};

// Starts all three roles, and asks each question as a client would.
absl::StatusOr<Report> Evaluate(const Options& options);

// Of each question's outcomes.
enum Side : size_t { kExact, kRepair, kReordered };

// 1 for each question that this side answered rightly, and else 0.
std::vector<double> RightAnswers(std::span<const Question> questions, const Trial::Results& results,
                                 size_t side);

Report Describe(std::span<const Question> questions, const Trial::Results& results,
                bool noise_floor);

// The result of Evaluate as tables.
std::string Format(const Report& report);

}  // namespace memshift::values
