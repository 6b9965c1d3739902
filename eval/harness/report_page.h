#pragma once

#include <string>
#include <vector>

#include "eval/harness/summary.h"

namespace memshift {

// How a report with an entry for each method is shown to people.
struct ReportPage {
  using Table = std::vector<std::vector<std::string>>;

  std::string Text(const Report& report) const;
  // Writes `stem`.svg, and `stem`.html, which needs no other file.
  absl::Status Write(const Report& report, const std::string& stem) const;

  std::string title;
  std::string heading;
  std::string legend;
  std::vector<Table> tables;
  // The plot is of each method's KL against this figure.
  std::string x_figure;
  std::string x_title;
  std::string y_title;

 private:
  std::string Plot(const Report& report) const;
  std::string Html(const Report& report) const;
};

}  // namespace memshift
