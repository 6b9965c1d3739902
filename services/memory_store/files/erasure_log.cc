#include "services/memory_store/files/erasure_log.h"

#include <charconv>
#include <cstring>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "base/file.h"
#include "base/mutex.h"
#include "services/memory_store/records/bytes.h"
#include "services/memory_store/records/keys.h"

namespace memshift {
namespace {

constexpr int kErasureVersion = 2;
constexpr char kErasuresTitle[] = "memshift erasures ";

std::string HeaderOf(std::string_view lines) {
  return fmt::format("{}{} {:016x}\n", kErasuresTitle, kErasureVersion, Checksum(lines));
}

// Version 1 has no header, and each line starts with a 1. An empty one is also what a store leaves
// in a new folder, and so it vouches for nothing.
absl::StatusOr<ErasureLog> ReadFirstFormat(const std::string& path, const std::string& text) {
  ErasureLog log;
  for (const absl::string_view line :
       absl::StrSplit(text, absl::ByAnyChar(absl::string_view("\r\n\0", 3)), absl::SkipEmpty())) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    if (words[0] != "1") return DataLoss("{} is damaged", path);
    // A line that a crash has cut got no receipt.
    if (words.size() != 4 || words[3].size() != OwnerHash("").size()) continue;
    log.erasures.push_back({words[2], words[3], words[1]});
    log.histories = {kFirstHistory};
  }
  return log;
}

}  // namespace

absl::StatusOr<ErasureLog> ReadErasureLog(const std::string& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
  if (!text.starts_with(kErasuresTitle)) return ReadFirstFormat(path, text);
  int version = 0;
  std::from_chars(text.data() + std::strlen(kErasuresTitle), text.data() + text.size(), version);
  RETURN_IF_ERROR(CheckVersion(path, version, kErasureVersion));
  const std::string lines = text.substr(text.find('\n') + 1);
  if (text != HeaderOf(lines) + lines) return DataLoss("{} is damaged", path);
  ErasureLog log;
  for (const absl::string_view line : absl::StrSplit(lines, '\n', absl::SkipEmpty())) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    if (words.size() == 2) log.histories.insert(words[1]);
    if (words.size() == 4) log.erasures.push_back({words[2], words[3], words[1]});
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

absl::Status AddToErasureLog(const std::string& path, const ErasureLog& more) {
  static Mutex one_writer;
  const MutexLock lock(one_writer);
  ASSIGN_OR_RETURN(ErasureLog log, ReadErasureLog(path));
  const std::vector<LoggedErasure> added = Without(more.erasures, log.erasures);
  if (added.empty() && std::ranges::includes(log.histories, more.histories))
    return absl::OkStatus();
  log.erasures.insert(log.erasures.end(), added.begin(), added.end());
  log.histories.insert(more.histories.begin(), more.histories.end());

  const std::string now = absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", absl::Now(), absl::UTCTimeZone());
  std::string lines;
  for (const std::string& history : log.histories) lines += fmt::format("history {}\n", history);
  for (const auto& [id, owner_hash, time] : log.erasures) {
    lines += fmt::format("erased {} {} {}\n", time.empty() ? now : time, id, owner_hash);
  }
  return ReplaceFile(path, HeaderOf(lines) + lines);
}

}  // namespace memshift
