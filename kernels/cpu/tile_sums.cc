#include "kernels/cpu/tile_sums.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#endif

namespace memshift::cpu {

#ifdef __x86_64__
namespace {

// The compiler's own macros take no template's argument for a tile's number.
struct Amx {
  // oneDNN gives the same thread's tiles other shapes. Reading them is far cheaper than setting
  // them.
  static void Configure(const TileShapes& shapes) {
    TileShapes current;
    asm volatile("sttilecfg %0" : "=m"(current));
    if (std::memcmp(&current, &shapes, sizeof shapes) != 0)
      asm volatile("ldtilecfg %0" : : "m"(shapes));
  }
  template <int kTile>
  static void Load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  static void Store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kTile>
  static void Zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }
  template <int kSums, int kSigned, int kUnsigned>
  static void AddProducts() {
    asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0"
                 :
                 : "i"(kSums), "i"(kSigned), "i"(kUnsigned));
  }
};

bool HasAmxInt8() {
  unsigned registers[4] = {};
  __get_cpuid_count(7, 0, registers, registers + 1, registers + 2, registers + 3);
  return (registers[3] >> 25 & 1) != 0;
}

}  // namespace

TileSums AmxSums() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;
  static const bool is_allowed =
      HasAmxInt8() && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return is_allowed ? SumOnTiles<Amx> : nullptr;
}
#else
TileSums AmxSums() { return nullptr; }
#endif

}  // namespace memshift::cpu
