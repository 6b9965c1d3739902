#include "eval/values/evaluate.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace memshift::values {
namespace {

struct Group {
  std::vector<Question> questions;
  Trial::Results results;
};

Report DescribeGroup(std::span<const Question> questions, const Trial::Results& results,
                     bool noise_floor) {
  const std::vector<double> exact = RightAnswers(questions, results, kExact);
  const std::vector<double> repair = RightAnswers(questions, results, kRepair);
  Report report{{"questions", questions.size()},
                {"exact_right", std::ranges::count(exact, 1)},
                {"repair_right", std::ranges::count(repair, 1)}};
  Put("repair_of_exact", PairedRatio(repair, exact), report);
  const auto lost = [&](const std::vector<double>& other) {
    return std::transform_reduce(exact.begin(), exact.end(), other.begin(), 0, std::plus(),
                                 std::greater());
  };
  report["repair_lost"] = lost(repair);
  if (noise_floor) {
    const std::vector<double> reordered = RightAnswers(questions, results, kReordered);
    Put("reordered_of_exact", PairedRatio(reordered, exact), report);
    report["reordered_lost"] = lost(reordered);
  }
  Put("stepped_in", Mean(Column(results, kRepair, &Outcome::stepped_in)), report);
  report["cost"] = Mean(Column(results, kRepair, &Outcome::cost)).value;
  return report;
}

}  // namespace

std::vector<double> RightAnswers(std::span<const Question> questions, const Trial::Results& results,
                                 size_t side) {
  std::vector<double> right(results.size());
  for (size_t i = 0; i < right.size(); ++i) {
    right[i] = IsRight(questions[i], results[i][side].answer) ? 1 : 0;
  }
  return right;
}

Report Describe(std::span<const Question> questions, const Trial::Results& results,
                bool noise_floor) {
  std::map<int, Group> by_notes;
  std::map<std::string, Group> by_kind;
  for (size_t i = 0; i < questions.size(); ++i) {
    for (Group* group : {&by_notes[questions[i].notes], &by_kind[std::string(questions[i].kind)]}) {
      group->questions.push_back(questions[i]);
      group->results.push_back(results[i]);
    }
  }
  Report report{{"all", DescribeGroup(questions, results, noise_floor)}};
  for (const auto& [notes, group] : by_notes) {
    Report& entry = report["notes"][std::to_string(notes)] =
        DescribeGroup(group.questions, group.results, noise_floor);
    entry["times"] = CompareTimes(group.results, kRepair);
  }
  for (const auto& [kind, group] : by_kind) {
    report["kinds"][kind] = DescribeGroup(group.questions, group.results, noise_floor);
  }
  return report;
}

std::string Format(const Report& report) {
  std::vector<std::vector<std::string>> rows{{"", "Asked", "Exact", "Repair", "Repair / exact",
                                              "Lost", "Reordered / exact", "Lost", "Guard",
                                              "Cost"}};
  const auto add = [&](const std::string& label, const Report& entry) {
    rows.push_back({label, Cell(entry, "questions", 0), Cell(entry, "exact_right", 0),
                    Cell(entry, "repair_right", 0), Cell(entry, "repair_of_exact", 2),
                    Cell(entry, "repair_lost", 0), Cell(entry, "reordered_of_exact", 2),
                    Cell(entry, "reordered_lost", 0), Cell(entry, "stepped_in", 2).substr(0, 4),
                    Cell(entry, "cost", 2)});
  };
  add("All", report["all"]);
  std::string times;
  for (const auto& [notes, entry] : report["notes"].items()) {
    add(notes + " notes", entry);
    if (entry["times"].is_null()) continue;
    auto table = TimesTable(entry["times"]);
    table[0][0] += " with " + notes + " notes";
    times += "\n" + FormatTable(table);
  }
  for (const auto& [kind, entry] : report["kinds"].items()) add(kind, entry);
  return fmt::format(
      "{}: right values in the answers to {} questions\n\n{}\n"
      "Lost counts the questions that only exact got right. Reordered is exact with the notes in "
      "another order.\nGuard is the share of answers in which it stepped in, and cost the share of "
      "the notes that was computed.\n{}",
      MachineOf(report), report["split"].get<std::string>(), FormatTable(rows), times);
}

}  // namespace memshift::values
