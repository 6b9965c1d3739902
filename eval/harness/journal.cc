#include "eval/harness/journal.h"

#include <cerrno>
#include <cstring>
#include <nlohmann/json.hpp>

namespace memshift {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Outcome, kl, top1, cost, ttft_ms, total_ms, stepped_in,
                                   chunk_bytes, answer)

namespace {

constexpr int kVersion = 2;

}  // namespace

absl::StatusOr<Journal> Journal::Open(const std::filesystem::path& path,
                                      std::vector<std::string> names) {
  Journal journal;
  std::ifstream old(path);
  bool cut = false;
  for (std::string line; std::getline(old, line);) {
    cut = old.eof();
    try {
      const auto record = nlohmann::json::parse(line);
      if (record.at("version") != kVersion) continue;
      std::vector<Outcome> outcomes;
      outcomes.reserve(names.size());
      for (const std::string& name : names) outcomes.push_back(record.at("methods").at(name));
      journal.cases_[record.at("case")] = std::move(outcomes);
    } catch (const nlohmann::json::exception&) {
      continue;
    }
  }
  journal.path_ = path;
  journal.names_ = std::move(names);
  journal.file_.open(path, std::ios::app);
  if (!journal.file_) return InvalidArgument("{}: {}", path.string(), std::strerror(errno));
  if (cut) journal.file_ << '\n';
  return journal;
}

const std::vector<Outcome>* Journal::Find(const std::string& id) const {
  const auto found = cases_.find(id);
  return found == cases_.end() ? nullptr : &found->second;
}

absl::Status Journal::Add(const std::string& id, const std::vector<Outcome>& outcomes) {
  nlohmann::json record{{"version", kVersion}, {"case", id}};
  for (size_t i = 0; i < names_.size(); ++i) record["methods"][names_[i]] = outcomes[i];
  if (!(file_ << record << '\n' << std::flush)) {
    return DataLoss("{}: {}", path_.string(), std::strerror(errno));
  }
  cases_[id] = outcomes;
  return absl::OkStatus();
}

absl::Status Journal::Finish(const std::filesystem::path& path) const {
  std::error_code error;
  std::filesystem::rename(path_, path, error);
  return error ? DataLoss("{}: {}", path.string(), error.message()) : absl::OkStatus();
}

}  // namespace memshift
