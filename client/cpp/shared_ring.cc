#include "client/cpp/shared_ring.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"

namespace memshift {
namespace {

constexpr char kNamePrefix[] = "/memshift-";
constexpr uint32_t kVersion = 1;

absl::Status SystemError(const char* call, int error) {
  return Unavailable("shared memory: {}: {}", call, std::strerror(error));
}

}  // namespace

struct SharedRing::Header {
  uint32_t version;
  std::atomic<uint32_t> closed;
  std::atomic<uint64_t> consumed;
  uint32_t nonce[4];
};

absl::StatusOr<std::unique_ptr<SharedRing>> SharedRing::Create() {
  std::random_device random;
  const std::string name = fmt::format("{}{:08x}{:08x}", kNamePrefix, random(), random());
  const int file = shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  if (file < 0) return SystemError("shm_open", errno);
  const absl::Cleanup closer = [file] { close(file); };
  std::unique_ptr<SharedRing> ring(new SharedRing(name, true));
  if (const int error = posix_fallocate(file, 0, kBytes)) return SystemError("fallocate", error);
  RETURN_IF_ERROR(ring->Map(file));
  ring->header().version = kVersion;
  for (uint32_t& word : ring->header().nonce) word = random();
  return ring;
}

absl::StatusOr<std::unique_ptr<SharedRing>> SharedRing::Open(const std::string& name,
                                                             const std::string& nonce) {
  if (!name.starts_with(kNamePrefix)) return InvalidArgument("not the name of a ring");
  const int file = shm_open(name.c_str(), O_RDWR, 0);
  if (file < 0) return SystemError("shm_open", errno);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat facts{};
  if (fstat(file, &facts) != 0 || facts.st_size != kBytes)
    return InvalidArgument("not a ring's size");
  std::unique_ptr<SharedRing> ring(new SharedRing(name, false));
  RETURN_IF_ERROR(ring->Map(file));
  if (ring->header().version != kVersion || ring->nonce() != nonce) {
    return InvalidArgument("the ring has another version or nonce");
  }
  return ring;
}

SharedRing::~SharedRing() {
  Unlink();
  if (memory_ == nullptr) return;
  if (reader_) header().closed = 1;
  munmap(memory_, kBytes);
}

absl::Status SharedRing::Map(int file) {
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file, 0);
  if (memory == MAP_FAILED) return SystemError("mmap", errno);
  memory_ = static_cast<std::byte*>(memory);
  return absl::OkStatus();
}

SharedRing::Header& SharedRing::header() const { return *reinterpret_cast<Header*>(memory_); }

std::string SharedRing::nonce() const {
  return {reinterpret_cast<const char*>(header().nonce), sizeof(Header::nonce)};
}

uint64_t SharedRing::consumed() const { return header().consumed; }
void SharedRing::set_consumed(uint64_t blocks) { header().consumed = blocks; }
bool SharedRing::closed() const { return header().closed != 0; }

void SharedRing::Unlink() {
  if (std::exchange(linked_, false)) shm_unlink(name_.c_str());
}

}  // namespace memshift
