#include "services/memory_store/erasure_log.h"

#include <unistd.h>

#include <cstring>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "services/memory_store/bytes.h"
#include "services/memory_store/keys.h"

namespace memshift {
namespace {

constexpr int kErasureVersion = 1;

}  // namespace

absl::StatusOr<std::vector<LoggedErasure>> ReadErasureLog(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  std::vector<LoggedErasure> log;
  for (const absl::string_view line :
       absl::StrSplit(text, absl::ByAnyChar(absl::string_view("\r\n\0", 3)), absl::SkipEmpty())) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    int version = 0;
    RETURN_IF_ERROR(
        CheckVersion(path, absl::SimpleAtoi(words[0], &version) ? version : 0, kErasureVersion));
    // A line that a crash has cut got no receipt.
    if (words.size() == 4 && words[3].size() == OwnerHash("").size())
      log.push_back({words[2], words[3]});
  }
  return log;
}

std::vector<LoggedErasure> Without(std::vector<LoggedErasure> erasures,
                                   const std::vector<LoggedErasure>& others) {
  std::set<std::string_view> ids;
  for (const LoggedErasure& other : others) ids.insert(other.id);
  std::erase_if(erasures, [&](const LoggedErasure& erasure) { return ids.contains(erasure.id); });
  return erasures;
}

absl::Status AppendToErasureLog(const std::string& path,
                                const std::vector<LoggedErasure>& erasures) {
  const std::string now = absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::Now(), absl::UTCTimeZone());
  std::string lines;
  for (const auto& [id, owner_hash] : erasures) {
    lines += fmt::format("\n{} {} {} {}", kErasureVersion, now, id, owner_hash);
  }
  const File file(std::fopen(path.c_str(), "ae"));
  if (file && std::fputs(lines.c_str(), file.get()) >= 0 && std::fflush(file.get()) == 0 &&
      fsync(fileno(file.get())) == 0) {
    return absl::OkStatus();
  }
  return Internal("cannot write {}: {}", path, std::strerror(errno));
}

}  // namespace memshift
