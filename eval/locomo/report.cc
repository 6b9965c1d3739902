
#include "eval/locomo/evaluate.h"

namespace memshift {
namespace {

using Table = ReportPage::Table;

constexpr char kLegend[] =
    "KL is from full prefill, over the first 20 tokens of its answer and before the guard steps "
    "in. Cost is the share of the "
    "memories' token-layers that were computed. \"reordered\" is a full prefill with the notes in "
    "reverse order. Brackets hold paired 95% intervals.";

std::string Heading(const Report& report) {
  return fmt::format("LoCoMo {}: {} questions of {} tokens on average. {}",
                     report["shape"].get<std::string>(),
                     Cell(report["methods"]["full"], "cases", 0), Cell(report, "prompt_tokens", 0),
                     MachineOf(report));
}

std::vector<Table> Tables(const Report& report) {
  Table drift{{"Method", "Cost", "KL", "Default's KL / this", "Top-1", "TTFT ms", "Speed-up"}};
  Table f1{{"Method", "F1", "Of full's", "Guard stepped in"}};
  f1[0].insert(f1[0].end(), std::begin(kCategoryNames), std::end(kCategoryNames));
  for (const auto& [name, entry] : report["methods"].items()) {
    const auto plain = [](const std::string& cell) { return cell.substr(0, cell.find(' ')); };
    drift.push_back({name, Cell(entry, "cost", 3), Cell(entry, "kl", 3),
                     Cell(entry, "default_kl_ratio", 2), plain(Cell(entry, "top1", 3)),
                     Cell(entry, "ttft_ms", 0), plain(Cell(entry, "speedup", 1))});
    if (!entry.contains("f1")) continue;
    f1.push_back({name, Cell(entry, "f1", 3), Cell(entry, "f1_of_full", 2),
                  plain(Cell(entry, "stepped_in", 2))});
    for (const char* category : kCategoryNames) {
      f1.back().push_back(
          plain(Cell(entry["categories"].value(category, Report::object()), "f1", 3)));
    }
  }
  if (f1.size() == 1) return {drift};
  const Report times =
      report["methods"].value("default", Report::object()).value("times", Report());
  if (times.is_null()) return {drift, f1};
  return {drift, f1, TimesTable(times)};
}

}  // namespace

ReportPage LocomoPage(const Report& report) {
  return {.title = "What reuse costs",
          .heading = Heading(report),
          .legend = kLegend,
          .tables = Tables(report),
          .x_figure = "cost",
          .x_title = "Cost: the share of the memories' token-layers computed",
          .y_title = "KL from full prefill"};
}

}  // namespace memshift
