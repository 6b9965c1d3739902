#include "eval/harness/report_page.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_replace.h"
#include "base/file.h"

namespace memshift {
namespace {

std::string Escaped(const std::string& text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

// An axis from 0, in round steps.
struct Axis {
  Axis(double most, double start, double end) : start(start), end(end) {
    most = std::max(most, 0.01);
    step = std::pow(10, std::floor(std::log10(most / 6)));
    step *= most / step > 35 ? 10 : most / step > 14 ? 5 : 2;
    steps = std::floor(most / step) + 1;
  }
  double At(double value) const { return start + (end - start) * value / (step * steps); }

  double start;
  double end;
  double step;
  int steps;
};

std::string Line(double x1, double y1, double x2, double y2, const char* colour) {
  return fmt::format(R"(<path d="M{:.0f} {:.0f}L{:.0f} {:.0f}" stroke="{}"/>)"
                     "\n",
                     x1, y1, x2, y2, colour);
}

std::string Label(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format(R"(<text x="{:.0f}" y="{:.0f}" text-anchor="{}">{}</text>)"
                     "\n",
                     x, y + 4, anchor, Escaped(text));
}

}  // namespace

std::string ReportPage::Text(const Report& report) const {
  std::string text = heading + "\n" + legend + "\n";
  for (const Table& table : tables) text += "\n" + FormatTable(table);
  return text + "\nThe report is in " + report["report"].get<std::string>() + "\n";
}

absl::Status ReportPage::Write(const Report& report, const std::string& stem) const {
  RETURN_IF_ERROR(WriteFile(stem + ".svg", Plot(report)));
  return WriteFile(stem + ".html", Html(report));
}

std::string ReportPage::Plot(const Report& report) const {
  struct Point {
    std::string name;
    double cost, kl, low, high;
  };
  std::vector<Point> points;
  double most_cost = 0;
  double most_kl = 0;
  for (const auto& [name, entry] : report["methods"].items()) {
    if (name == "full" || entry["kl"].is_null() || entry[x_figure].is_null()) continue;
    const Report& interval = entry["kl_interval"];
    const auto end = [&](int i) -> double {
      return interval.is_null() ? entry["kl"] : interval[i];
    };
    points.push_back({name, entry[x_figure], entry["kl"], end(0), end(1)});
    most_cost = std::max(most_cost, points.back().cost);
    most_kl = std::max(most_kl, points.back().high);
  }
  const Axis x(most_cost, 60, 520);
  const Axis y(most_kl, 360, 36);
  std::string svg =
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="720" height="410" font-family="sans-serif")"
      R"( font-size="12"><rect width="720" height="410" fill="white"/>)"
      "\n" +
      Label(20, 16, "start", y_title + ", " + report["model"].get<std::string>()) +
      Label(290, 396, "middle", x_title);
  for (int i = 0; i <= x.steps; ++i) {
    const double at = x.At(i * x.step);
    svg += Line(at, y.start, at, y.end, "#e4e4e4") +
           Label(at, 374, "middle", fmt::format("{:g}", i * x.step));
  }
  for (int i = 0; i <= y.steps; ++i) {
    const double at = y.At(i * y.step);
    svg += Line(x.start, at, x.end, at, "#e4e4e4") +
           Label(52, at, "end", fmt::format("{:g}", i * y.step));
  }
  // Names stand beside the plot, since points crowd at one cost.
  std::ranges::sort(points, {}, &Point::kl);
  double label = y.start + 16;
  for (const auto& [name, cost, kl, low, high] : points) {
    const char* colour = name.starts_with("default") ? "#c8401e" : "#27609c";
    label = std::min(label - 16, y.At(kl));
    svg += Line(x.At(cost), y.At(kl), 536, label, "#b8b8b8") + Label(540, label, "start", name) +
           Line(x.At(cost), y.At(low), x.At(cost), y.At(high), colour) +
           fmt::format(R"(<circle cx="{:.0f}" cy="{:.0f}" r="4" fill="{}"/>)"
                       "\n",
                       x.At(cost), y.At(kl), colour);
  }
  return svg + "</svg>\n";
}

std::string ReportPage::Html(const Report& report) const {
  std::string page =
      "<!doctype html>\n<html lang=en><meta charset=utf-8><title>" + title +
      "</title>\n"
      "<style>body{font-family:sans-serif;margin:2em}table{border-collapse:collapse;margin:1.5em 0}"
      "td,th{padding:.3em .8em;text-align:left;border-bottom:1px solid #ddd}</style>\n"
      "<h1>" +
      title + "</h1>\n<p>" + Escaped(heading) + "</p>\n<p>" + legend + "</p>\n" + Plot(report);
  for (const Table& table : tables) {
    page += "<table>\n";
    for (const auto& row : table) {
      page += "<tr>";
      for (const std::string& cell : row)
        page += (&row == &table[0] ? "<th>" : "<td>") + Escaped(cell);
      page += "\n";
    }
    page += "</table>\n";
  }
  return page + "</html>\n";
}

}  // namespace memshift
