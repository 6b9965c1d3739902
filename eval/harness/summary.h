// A trial's outcomes as figures.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "eval/harness/statistics.h"
#include "eval/harness/trial.h"

namespace memshift {

using Report = nlohmann::ordered_json;

// One figure of one outcome of every case.
std::vector<double> Column(const Trial::Results& results, size_t outcome, double Outcome::* figure);

// Sets `name`, and `name`_interval.
void Put(const std::string& name, const Estimate& estimate, Report& report);

// The model, the device and the CPU, whose family and model tell generations of one name apart.
Report DescribeMachine(const Runtime& runtime);
std::string MachineOf(const Report& report);

absl::Status MakeReportFolder(const std::string& folder);
// A path with no extension. Runs that differ in their `settings` have different ones.
std::string ReportStem(const std::string& folder, const std::string& kind,
                       std::string_view settings);

// The cases, kl, top1, ttft_ms and speedup of one outcome. `results` is not empty.
Report Summarize(const Trial::Results& results, size_t outcome);

// The median, mean and p95 of both sides' times to the first token and to the last, and their
// ratios, over the cases that were timed. Null if none was.
Report CompareTimes(const Trial::Results& results, size_t outcome);
std::vector<std::vector<std::string>> TimesTable(const Report& times);

// A figure for a table, with its interval if it has one, or "-".
std::string Cell(const Report& report, const std::string& name, int digits);

// Columns of plain text. The first row is the heading.
std::string FormatTable(const std::vector<std::vector<std::string>>& rows);

}  // namespace memshift
