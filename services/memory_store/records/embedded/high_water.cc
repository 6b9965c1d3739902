#include "services/memory_store/records/embedded/high_water.h"

#include <fcntl.h>
#include <rocksdb/db.h>
#include <unistd.h>

#include "base/file.h"
#include "services/memory_store/records/bytes.h"
#include "services/memory_store/records/keys.h"

namespace memshift {
namespace {

constexpr uint8_t kMarkVersion = 1;

// Far less than a sector, so a power cut leaves the old one or the new.
std::string EncodeMark(const HighWater::Mark& mark) {
  std::string bytes(1, kMarkVersion);
  AppendInteger(bytes, mark.sequence);
  AppendInteger(bytes, mark.first_log);
  AppendInteger<uint8_t>(bytes, mark.is_scrubbed ? 1 : 0);
  AppendInteger(bytes, Checksum(bytes));
  return bytes;
}

}  // namespace

HighWater::Mark HighWater::Mark::Of(rocksdb::DB& db) {
  Mark mark{db.GetLatestSequenceNumber()};
  db.GetIntProperty(rocksdb::DB::Properties::kMinLogNumberToKeep, &mark.first_log);
  return mark;
}

HighWater::~HighWater() {
  Sync();
  if (file_ >= 0) close(file_);
}

absl::StatusOr<std::optional<HighWater::Mark>> HighWater::Read() const {
  const absl::StatusOr<std::string> bytes = ReadFile(path_);
  if (absl::IsNotFound(bytes.status())) return std::nullopt;
  RETURN_IF_ERROR(bytes.status());
  const std::string_view fields =
      std::string_view(*bytes).substr(0, bytes->size() - sizeof(uint64_t));
  if (bytes->size() <= sizeof(uint64_t) ||
      ByteReader(bytes->substr(fields.size())).Integer<uint64_t>() != Checksum(fields)) {
    return DataLoss("{} is damaged", path_.string());
  }
  ByteReader reader(fields);
  RETURN_IF_ERROR(CheckVersion(path_, reader.Integer<uint8_t>(), kMarkVersion));
  return Mark{reader.Integer<uint64_t>(), reader.Integer<uint64_t>(),
              reader.Integer<uint8_t>() != 0};
}

absl::Status HighWater::Start(const Mark& mark) {
  const MutexLock lock(mutex_);
  if (file_ >= 0) close(std::exchange(file_, -1));
  RETURN_IF_ERROR(ReplaceFile(path_, EncodeMark(mark_ = mark)));
  file_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  return file_ >= 0 ? absl::OkStatus() : Internal("cannot open {}", path_.string());
}

void HighWater::Raise(const Mark& mark) {
  const MutexLock lock(mutex_);
  mark_ = {std::max(mark_.sequence, mark.sequence), std::max(mark_.first_log, mark.first_log),
           mark.is_scrubbed};
  const std::string bytes = EncodeMark(mark_);
  // If this fails, the mark lags.
  if (file_ >= 0 && pwrite(file_, bytes.data(), bytes.size(), 0) > 0) is_synced_ = false;
}

void HighWater::Sync() {
  const MutexLock lock(mutex_);
  if (std::exchange(is_synced_, true)) return;
  const int file = dup(file_);  // so that no put waits for this sync
  Unlocked(mutex_, [file] { fdatasync(file); });
  close(file);
}

}  // namespace memshift
