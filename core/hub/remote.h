#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "core/hub/http.h"
#include "core/hub/settings.h"

namespace memshift::hub {

// Whether a name can stand in a path and in a URL with no escaping, and stays in its folder.
bool IsPlainName(std::string_view name);

struct RemoteFile {
  std::string name;
  std::string commit;
  std::string etag;   // The SHA-256, for a file in large-file storage.
  uint64_t size = 0;  // 0 if the server did not say.
};

// One model on the hub.
class Remote {
 public:
  Remote(Settings settings, std::string id) : settings_(std::move(settings)), id_(std::move(id)) {}

  // Nothing if the model has no such file.
  absl::StatusOr<std::optional<RemoteFile>> Describe(const std::string& revision,
                                                     const std::string& name) const;

  // At least its first `bytes`, if it has so many.
  absl::StatusOr<std::string> ReadStart(const RemoteFile& file, uint64_t bytes) const;

  // Completes `partial`, and checks it. Only one caller at a time may use that path.
  absl::Status Download(const RemoteFile& file, const std::filesystem::path& partial) const;

 private:
  std::string Url(const std::string& revision, const std::string& name) const;
  absl::Status Explain(const HttpResponse& response, const std::string& name) const;
  absl::Status Transfer(const RemoteFile& file, const std::filesystem::path& partial) const;

  Settings settings_;
  std::string id_;
};

}  // namespace memshift::hub
