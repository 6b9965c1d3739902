#include "eval/harness/summary.h"

#include <algorithm>
#include <cmath>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/sha256.h"

namespace memshift {

std::vector<double> Column(const Trial::Results& results, size_t outcome,
                           double Outcome::* figure) {
  std::vector<double> column;
  column.reserve(results.size());
  for (const auto& outcomes : results) column.push_back(outcomes[outcome].*figure);
  return column;
}

void Put(const std::string& name, const Estimate& estimate, Report& report) {
  const auto& [low, high] = estimate.interval;
  report[name] = std::isfinite(estimate.value) ? Report(estimate.value) : Report();
  report[name + "_interval"] = std::isfinite(low + high) ? Report::array({low, high}) : Report();
}

Report DescribeMachine(const Runtime& runtime) {
  std::ifstream file("/proc/cpuinfo");
  std::map<std::string, std::string> facts{{"model name", "an unnamed CPU"}};
  for (std::string line; std::getline(file, line) && !line.empty();) {
    const std::pair<std::string, std::string> fact = absl::StrSplit(line, absl::MaxSplits(": ", 1));
    facts[std::string(absl::StripAsciiWhitespace(fact.first))] = fact.second;
  }
  const std::string cpu = fmt::format("{} (family {}, model {})", facts["model name"],
                                      facts["cpu family"], facts["model"]);
  return {{"model", runtime.name}, {"device", runtime.backend->traits().name}, {"cpu", cpu}};
}

std::string MachineOf(const Report& report) {
  return fmt::format("{} on {}, {}", report.value("model", ""), report.value("device", ""),
                     report.value("cpu", ""));
}

absl::Status MakeReportFolder(const std::string& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  return error ? InvalidArgument("--out {}: {}", folder, error.message()) : absl::OkStatus();
}

std::string ReportStem(const std::string& folder, const std::string& kind,
                       std::string_view settings) {
  const std::string hash = FieldHasher().Add(settings).FinishHex().substr(0, 12);
  return std::filesystem::path(folder) / (kind + "-" + hash);
}

Report Summarize(const Trial::Results& results, size_t outcome) {
  Report report{{"cases", results.size()}};
  Put("kl", Mean(Column(results, outcome, &Outcome::kl)), report);
  Put("top1", Mean(Column(results, outcome, &Outcome::top1)), report);
  const std::vector<double> times = Column(results, outcome, &Outcome::ttft_ms);
  report["ttft_ms"] = Median(times);
  Put("speedup", PairedRatio(Column(results, 0, &Outcome::ttft_ms), times), report);
  return report;
}

Report CompareTimes(const Trial::Results& results, size_t outcome) {
  Trial::Results timed;
  std::ranges::copy_if(results, std::back_inserter(timed), [&](const auto& outcomes) {
    return outcomes[0].total_ms > 0 && outcomes[outcome].total_ms > 0;
  });
  if (timed.empty()) return {};
  Report report{{"cases", timed.size()}};
  for (const auto& [name, figure] :
       {std::pair{"first_token", &Outcome::ttft_ms}, {"last_token", &Outcome::total_ms}}) {
    const std::vector<double> exact = Column(timed, 0, figure);
    const std::vector<double> own = Column(timed, outcome, figure);
    const auto add = [&, &entry = report[name]](const char* statistic, double exact_ms, double ms,
                                                const Estimate& speedup) {
      Put("speedup", speedup, entry[statistic] = {{"exact_ms", exact_ms}, {"ms", ms}});
    };
    add("median", Median(exact), Median(own), PairedMedianRatio(exact, own));
    add("mean", Mean(exact).value, Mean(own).value, PairedRatio(exact, own));
    const double tails[] = {Quantile(exact, 0.95), Quantile(own, 0.95)};
    add("p95", tails[0], tails[1], {tails[0] / tails[1], {NAN, NAN}});
  }
  return report;
}

std::vector<std::vector<std::string>> TimesTable(const Report& times) {
  std::vector<std::vector<std::string>> rows{
      {Cell(times, "cases", 0) + " timed", "Exact ms", "Repair ms", "Speed-up"}};
  for (const auto& [name, label] :
       {std::pair{"first_token", "First token"}, {"last_token", "Last token"}}) {
    for (const auto& [statistic, entry] : times[name].items()) {
      rows.push_back({fmt::format("{}, {}", label, statistic), Cell(entry, "exact_ms", 0),
                      Cell(entry, "ms", 0), Cell(entry, "speedup", 2)});
    }
  }
  return rows;
}

std::string Cell(const Report& report, const std::string& name, int digits) {
  if (!report.contains(name) || report[name].is_null()) return "-";
  const auto number = [&](const Report& value) {
    return fmt::format("{:.{}f}", value.get<double>(), digits);
  };
  const Report interval = report.value(name + "_interval", Report());
  if (interval.is_null() || interval[0] == interval[1]) return number(report[name]);
  return fmt::format("{} ({} to {})", number(report[name]), number(interval[0]),
                     number(interval[1]));
}

std::string FormatTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:{}}", row[i], widths[i] + 2);
    text += row.back() + "\n";
  }
  return text;
}

}  // namespace memshift
