// The figures of `eval values`.
#pragma once

#include "eval/harness/summary.h"
#include "eval/values/questions.h"

namespace memshift::values {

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
