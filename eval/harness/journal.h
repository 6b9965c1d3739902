#pragma once

#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "eval/harness/trial.h"

namespace memshift {

// The outcomes of a run so far, as a line of JSON for each case, so that a stopped run can go on.
class Journal {
 public:
  // `names` has one for each outcome of a case. Lines that cannot be read, such as one that a crash
  // has cut, are passed over.
  static absl::StatusOr<Journal> Open(const std::filesystem::path& path,
                                      std::vector<std::string> names);

  // Null if the case has not been run.
  const std::vector<Outcome>* Find(const std::string& id) const;
  absl::Status Add(const std::string& id, const std::vector<Outcome>& outcomes);
  // Moves the file to `path`. Only an unfinished run is resumed: the same command then measures
  // anew.
  absl::Status Finish(const std::filesystem::path& path) const;

 private:
  std::filesystem::path path_;
  std::vector<std::string> names_;
  std::ofstream file_;
  std::map<std::string, std::vector<Outcome>> cases_;
};

}  // namespace memshift
