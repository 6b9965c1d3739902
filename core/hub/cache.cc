#include "core/hub/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "base/file.h"
#include "base/status.h"
#include "core/hub/remote.h"

namespace memshift::hub {
namespace {

namespace fs = std::filesystem;

absl::Status WithLock(const fs::path& path, const std::string& subject,
                      absl::FunctionRef<absl::Status()> action) {
  fs::create_directories(path.parent_path());
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) return absl::ErrnoToStatus(errno, "cannot open " + path.string());
  const absl::Cleanup unlock = [descriptor] { close(descriptor); };
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
    std::fprintf(stderr, "waiting for another download of %s\n", subject.c_str());
    while (flock(descriptor, LOCK_EX) != 0) {
      if (errno != EINTR) return absl::ErrnoToStatus(errno, "cannot lock " + path.string());
    }
  }
  return action();
}

}  // namespace

ModelCache::ModelCache(const fs::path& root, std::string id) {
  if (const size_t slash = id.find('/'); slash != std::string::npos) id.replace(slash, 1, "--");
  folder_ = root / ("models--" + id);
  locks_ = root / ".locks" / folder_.filename();
}

std::optional<std::string> ModelCache::MainCommit() const {
  std::string commit;
  std::ifstream(folder_ / "refs/main") >> commit;
  if (!IsPlainName(commit)) return std::nullopt;
  return commit;
}

absl::Status ModelCache::SetMainCommit(const std::string& commit) const {
  if (MainCommit() == commit) return absl::OkStatus();
  fs::create_directories(folder_ / "refs");
  return WithLock(locks_ / "main.lock", "the model",
                  [&] { return ReplaceFile(folder_ / "refs/main", commit); });
}

fs::path ModelCache::Snapshot(const std::string& commit) const {
  return folder_ / "snapshots" / commit;
}

bool ModelCache::IsKnownAbsent(const std::string& commit, const std::string& name) const {
  return fs::exists(folder_ / ".no_exist" / commit / name);
}

void ModelCache::MarkAbsent(const std::string& commit, const std::string& name) const {
  fs::create_directories(folder_ / ".no_exist" / commit);
  // If this fails, the next start asks the hub again.
  std::ofstream(folder_ / ".no_exist" / commit / name).close();
}

absl::Status ModelCache::Add(const std::string& commit, const std::string& name,
                             const std::string& etag, Download download) const {
  return WithLock(locks_ / (etag + ".lock"), name, [&]() -> absl::Status {
    const fs::path blob = folder_ / "blobs" / etag;
    if (!fs::exists(blob)) {
      const fs::path partial = blob.string() + ".incomplete";
      fs::create_directories(blob.parent_path());
      RETURN_IF_ERROR(download(partial));
      fs::rename(partial, blob);
    }
    const fs::path link = Snapshot(commit) / name;
    if (fs::exists(link)) return absl::OkStatus();
    fs::create_directories(link.parent_path());
    fs::remove(link);  // It may dangle.
    std::error_code no_links;
    fs::create_symlink(fs::path("../../blobs") / etag, link, no_links);
    if (no_links && !fs::exists(link)) {
      // Some network and Windows mounts have no symbolic links.
      fs::rename(blob, link);
    }
    return absl::OkStatus();
  });
}

}  // namespace memshift::hub
