#include "core/hub/remote.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/progress_line.h"
#include "base/sha256.h"
#include "base/status.h"

namespace memshift::hub {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxFruitlessAttempts = 3;
constexpr size_t kSha256Digits = 64;

std::string Bytes(double count) {
  if (count >= 1e9) return fmt::format("{:.2f} GB", count / 1e9);
  return count >= 1e6 ? fmt::format("{:.0f} MB", count / 1e6)
                      : fmt::format("{:.1f} kB", count / 1e3);
}

uint64_t SizeOrZero(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? 0 : size;
}

std::string Sha256OfFile(const fs::path& path) {
  FieldHasher hasher;
  std::ifstream file(path, std::ios::binary);
  for (std::string buffer(1 << 20, 0); file.read(buffer.data(), buffer.size()).gcount() > 0;)
    hasher.AddRaw(std::string_view(buffer).substr(0, file.gcount()));
  return hasher.FinishHex();
}

absl::Status Verify(const RemoteFile& file, const fs::path& path) {
  if (const uint64_t size = SizeOrZero(path); file.size != 0 && size != file.size) {
    return DataLoss("{} has {} bytes, not {}; try again", file.name, size, file.size);
  }
  if (file.etag.size() == kSha256Digits && Sha256OfFile(path) != file.etag) {
    return DataLoss("{} has the wrong SHA-256; try again", file.name);
  }
  return absl::OkStatus();
}

}  // namespace

bool IsPlainName(std::string_view name) {
  return !name.empty() && name[0] != '.' && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  });
}

std::string Remote::Url(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_, revision, name);
}

absl::Status Remote::Explain(const HttpResponse& response, const std::string& name) const {
  const std::string reason = response.Header("x-error-code");
  if (reason == "GatedRepo") {
    return absl::PermissionDeniedError(
        fmt::format("the model is gated: accept its terms at {}/{}, and set HF_TOKEN",
                    settings_.endpoint, id_));
  }
  if (response.code == 403) {
    return absl::PermissionDeniedError(fmt::format(
        "{} refused access to {}; check the id and HF_TOKEN", settings_.endpoint, name));
  }
  // The hub answers alike for a private model and for none.
  if (response.code == 401 || reason == "RepoNotFound") {
    return NotFound("no such folder, and no such model at {}; a private one needs HF_TOKEN",
                    settings_.endpoint);
  }
  return Unavailable("{} answered HTTP {} for {}", settings_.endpoint, response.code, name);
}

absl::StatusOr<std::optional<RemoteFile>> Remote::Describe(const std::string& revision,
                                                           const std::string& name) const {
  ASSIGN_OR_RETURN(const HttpResponse response, HttpHead(Url(revision, name), settings_));
  if (response.code == 404 && response.Header("x-error-code") != "RepoNotFound") {
    return std::nullopt;
  }
  if (response.code >= 400) return Explain(response, name);

  RemoteFile file = {name, response.Header("x-repo-commit"), response.Header("x-linked-etag")};
  if (file.etag.empty()) file.etag = response.Header("etag");
  if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
  std::erase(file.etag, '"');
  if (!IsPlainName(file.commit) || !IsPlainName(file.etag)) {
    return Unavailable("{} gave no valid commit and ETag for {}; check HF_ENDPOINT",
                       settings_.endpoint, name);
  }
  std::string size = response.Header("x-linked-size");
  if (size.empty() && response.code == 200) size = response.Header("content-length");
  if (!absl::SimpleAtoi(size, &file.size)) file.size = 0;
  return file;
}

absl::Status Remote::Transfer(const RemoteFile& file, const fs::path& partial) const {
  const int descriptor = open(partial.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  const auto write_error = [&] {
    return absl::ErrnoToStatus(errno, "cannot write " + partial.string());
  };
  if (descriptor < 0) return write_error();
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  // With no size to compare, a leftover might be whole, and a range past its end would fail.
  if (file.size == 0 && ftruncate(descriptor, 0) != 0) return write_error();

  const uint64_t have = SizeOrZero(partial);
  if (file.size == 0 || have < file.size) {
    std::optional<ProgressLine> progress;
    if (settings_.show_progress)
      progress.emplace("downloading " + file.name + ": ", Bytes, have, file.size);
    const auto write = [&](uint64_t offset, std::string_view bytes) {
      while (!bytes.empty()) {
        const ssize_t written = pwrite(descriptor, bytes.data(), bytes.size(), offset);
        if (written < 0) return write_error();
        bytes.remove_prefix(written);
        offset += written;
      }
      if (progress) progress->Update(offset);
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(const HttpResponse response,
                     HttpGet(Url(file.commit, file.name), settings_, have, write));
    if (response.code != 200 && response.code != 206) return Explain(response, file.name);
  }
  return fsync(descriptor) == 0 ? absl::OkStatus() : write_error();
}

absl::StatusOr<std::string> Remote::ReadStart(const RemoteFile& file, uint64_t bytes) const {
  std::string start;
  const auto response = HttpGet(
      Url(file.commit, file.name), settings_, 0, [&](uint64_t offset, std::string_view piece) {
        start.resize(offset);
        return start.append(piece).size() < bytes ? absl::OkStatus() : Cancelled("that is enough");
      });
  if (start.size() >= bytes) return start;
  RETURN_IF_ERROR(response.status());
  if (response->code != 200) return Explain(*response, file.name);
  return start;
}

absl::Status Remote::Download(const RemoteFile& file, const fs::path& partial) const {
  uint64_t furthest = SizeOrZero(partial);
  for (int fruitless = 0;;) {
    absl::Status status = Transfer(file, partial);
    if (status.ok()) break;
    const uint64_t size = SizeOrZero(partial);
    fruitless = size > furthest ? 0 : fruitless + 1;
    furthest = std::max(furthest, size);
    if (!absl::IsUnavailable(status) || fruitless == kMaxFruitlessAttempts) return status;
    sleep(fruitless);
  }
  absl::Status status = Verify(file, partial);
  if (!status.ok()) unlink(partial.c_str());
  return status;
}

}  // namespace memshift::hub
