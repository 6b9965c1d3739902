// One file in memory holds every allocation, so that another process can map a piece of it.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>

#include "base/status.h"
#include "tests/kernels/simulator/simulator.h"

namespace memshift::simulator::memory {
namespace {

constexpr size_t kRegionBytes = 4 * kGpuBytes;

struct Block {
  size_t bytes;
  int gpu;
  bool imported;
};

struct Handle {
  int process;
  int file;
  size_t offset;
  size_t bytes;
};

struct Region {
  Region() {
    MEMSHIFT_CHECK(ftruncate(file, kRegionBytes) == 0);
    start = static_cast<char*>(mmap(nullptr, kRegionBytes, PROT_NONE, MAP_SHARED, file, 0));
  }

  void Poison(const char* block, size_t bytes) const {
    static const std::string kNans(1 << 20, '\xff');
    // Of a large block only the start, so that a pool that is hardly used stays cheap.
    const ssize_t count = std::min(bytes, kNans.size());
    MEMSHIFT_CHECK(pwrite(file, kNans.data(), count, block - start) == count);
  }

  const int file = memfd_create("simulated-gpu", MFD_CLOEXEC);
  char* start;
  std::map<const char*, Block> blocks;
  std::map<int, size_t> used;
};

Region& TheRegion() {
  static auto* const region = new Region;
  return *region;
}

}  // namespace

void* Allocate(int gpu, size_t bytes) {
  Region& region = TheRegion();
  if (bytes > kGpuBytes - region.used[gpu]) return nullptr;
  const size_t alignment = bytes % 4096 == 0 ? 4096 : 256;
  size_t offset = 0;
  for (const auto& [start, block] : region.blocks) {
    if (block.imported) continue;
    if (region.start + offset + bytes <= start) break;
    offset = (start - region.start + block.bytes + alignment - 1) / alignment * alignment;
  }
  if (offset + bytes > kRegionBytes) return nullptr;
  region.blocks[region.start + offset] = {bytes, gpu, false};
  region.used[gpu] += bytes;
  region.Poison(region.start + offset, bytes);
  return region.start + offset;
}

void Free(void* pointer) {
  Region& region = TheRegion();
  const auto entry = region.blocks.extract(static_cast<char*>(pointer));
  MEMSHIFT_CHECK(!entry.empty());
  const Block& block = entry.mapped();
  if (block.imported) {
    munmap(pointer, block.bytes);
  } else {
    region.used[block.gpu] -= block.bytes;
    region.Poison(entry.key(), block.bytes);
  }
}

int GpuOf(const void* pointer) {
  const auto& blocks = TheRegion().blocks;
  auto found = blocks.upper_bound(static_cast<const char*>(pointer));
  if (found == blocks.begin()) return -1;
  --found;
  return pointer < found->first + found->second.bytes ? found->second.gpu : -1;
}

void SetReachable(bool reachable) {
  mprotect(TheRegion().start, kRegionBytes, reachable ? PROT_READ | PROT_WRITE : PROT_NONE);
}

cudaIpcMemHandle_t Export(void* pointer) {
  const Region& region = TheRegion();
  const char* block = static_cast<char*>(pointer);
  const Handle facts{getpid(), region.file, static_cast<size_t>(block - region.start),
                     region.blocks.at(block).bytes};
  cudaIpcMemHandle_t handle{};
  std::memcpy(handle.reserved, &facts, sizeof facts);
  return handle;
}

void* Import(int gpu, const cudaIpcMemHandle_t& handle) {
  Handle facts{};
  std::memcpy(&facts, handle.reserved, sizeof facts);
  if (facts.process == getpid() || getenv("SIMULATOR_REFUSES_IPC") != nullptr) return nullptr;
  const int file = open(fmt::format("/proc/{}/fd/{}", facts.process, facts.file).c_str(), O_RDONLY);
  void* block = mmap(nullptr, facts.bytes, PROT_READ, MAP_SHARED, file, facts.offset);
  close(file);
  if (block == MAP_FAILED) return nullptr;
  TheRegion().blocks[static_cast<char*>(block)] = {facts.bytes, gpu, true};
  return block;
}

}  // namespace memshift::simulator::memory
