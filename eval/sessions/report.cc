#include "eval/sessions/evaluate.h"

namespace memshift {

ReportPage SessionsPage(const Report& report) {
  ReportPage::Table quality{{"Rule", "KL", "Default's KL / this", "Values copied", "Of full's"}};
  ReportPage::Table work{{"Rule", "Peak rows", "KV reads / full's", "Tokens reused"}};
  for (const auto& [name, entry] : report["methods"].items()) {
    quality.push_back({name, Cell(entry, "kl", 3), Cell(entry, "default_kl_ratio", 2),
                       Cell(entry, "copied", 0), Cell(entry, "copied_of_full", 2)});
    work.push_back({name, Cell(entry, "peak_rows", 0), Cell(entry, "reads_of_full", 2),
                    Cell(entry, "tokens_reused", 3)});
  }
  return {.title = "What pruning costs",
          .heading = fmt::format(
              "{} runs of {} tokens on average, with {} values to copy, at a budget "
              "of {}. {}",
              Cell(report["methods"]["full"], "cases", 0), Cell(report, "run_tokens", 0),
              Cell(report, "values", 0), Cell(report, "kv_budget", 0), MachineOf(report)),
          .legend =
              "KL is from the unpruned run, over the assistant's tokens in turns past the "
              "budget. Values are summed over runs, and the rest are means. Brackets hold paired "
              "95% intervals.",
          .tables = {quality, work},
          .x_figure = "argument_recall",
          .x_title = "Argument recall",
          .y_title = "KL from the unpruned run"};
}

}  // namespace memshift
