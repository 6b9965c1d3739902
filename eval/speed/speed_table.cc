#include "eval/harness/summary.h"
#include "eval/speed/speed.h"

namespace memshift {
namespace {

using Result = nlohmann::ordered_json;

std::string Row(const std::string& label, const Result& series, const std::string& remark) {
  const auto number = [&](const char* name) { return series[name].get<double>(); };
  std::string row =
      fmt::format("{:<28}{:7.0f}{:9.0f}{:9.1f}{:>14}", label, number("prompt_tokens"),
                  number("computed_tokens"), number("ttft_ms"),
                  fmt::format("{:.0f}-{:.0f}", number("least_ms"), number("most_ms")));
  for (const auto& [stage, share] : series["stage_shares"].items()) {
    row += fmt::format("{:{}.0f}%", 100 * share.get<double>(), stage.size() + 1);
  }
  return row + (remark.empty() ? "" : "  " + remark) + "\n";
}

std::string TableRows(const Result& comparisons, const char* kind) {
  std::string rows;
  for (const Result& pair : comparisons) {
    const std::string label = fmt::format("{} notes{}, ", pair["notes"].get<int>(), kind);
    rows += Row(label + "exact", pair["exact"], "");
    rows += Row(label + "repair", pair["repair"],
                fmt::format("{:.2f}x as fast", pair["speedup"].get<double>()));
  }
  return rows;
}

}  // namespace

std::string FormatSpeed(const Result& result) {
  std::string text = fmt::format(
      "{}\nTime to first token at an HTTP client: the median of {} rounds, and each "
      "stage's share.\n\n{:<28} tokens computed       ms    least-most  plan  queue  fetch  compute"
      "  transfer  http\n",
      MachineOf(result), result["rounds"].get<int>(), "");
  for (const Result& series : result["full_prefill"]) {
    text += Row("full prefill", series,
                fmt::format("{:.0f} tokens/s", series["tokens_per_second"].get<double>()));
  }
  text += TableRows(result["reuse"], "") + TableRows(result["next_turn"], ", next turn") + "\n";
  if (const Result& rate = result["decode_tokens_per_second"]; !rate.is_null()) {
    text += fmt::format("Decode: {:.1f} tokens/s\n", rate.get<double>());
  }
  return text + fmt::format("Memory: {:.0f} MiB resident at the peak, {:.0f} MiB of it weights\n",
                            result["peak_resident_mib"].get<double>(),
                            result["weights_mib"].get<double>());
}

}  // namespace memshift
