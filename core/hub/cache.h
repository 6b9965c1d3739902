#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace memshift::hub {

// One model's part of the hub cache, laid out and locked as huggingface_hub does it:
//
//   models--OWNER--NAME/refs/main               the commit
//                       blobs/ETAG              a file's bytes; ETAG.incomplete while they arrive
//                       snapshots/COMMIT/FILE   a link to the blob
//                       .no_exist/COMMIT/FILE   the commit has no such file
//   .locks/models--OWNER--NAME/ETAG.lock
//
// Methods may throw std::filesystem::filesystem_error.
class ModelCache {
 public:
  using Download = absl::FunctionRef<absl::Status(const std::filesystem::path& partial)>;

  ModelCache(const std::filesystem::path& root, std::string id);

  std::optional<std::string> MainCommit() const;
  absl::Status SetMainCommit(const std::string& commit) const;

  std::filesystem::path Snapshot(const std::string& commit) const;

  bool IsKnownAbsent(const std::string& commit, const std::string& name) const;
  void MarkAbsent(const std::string& commit, const std::string& name) const;

  // Puts a file in the snapshot. If its blob is missing, runs `download` under the blob's lock.
  absl::Status Add(const std::string& commit, const std::string& name, const std::string& etag,
                   Download download) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace memshift::hub
