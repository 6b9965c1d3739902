#include "eval/harness/machine.h"

#include <sys/resource.h>

#include <fstream>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "fmt/core.h"

namespace memshift {

std::string CpuName() {
  std::ifstream file("/proc/cpuinfo");
  std::map<std::string, std::string> facts;
  for (std::string line; std::getline(file, line) && !line.empty();) {
    std::pair<std::string, std::string> fact = absl::StrSplit(line, absl::MaxSplits(':', 1));
    absl::StripAsciiWhitespace(&fact.first);
    absl::StripAsciiWhitespace(&fact.second);
    facts.insert(std::move(fact));
  }
  if (!facts.contains("model name")) return "an unnamed CPU";
  return fmt::format("{} (family {}, model {})", facts["model name"], facts["cpu family"],
                     facts["model"]);
}

double PeakResidentMib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss / 1024.0;
}

}  // namespace memshift
