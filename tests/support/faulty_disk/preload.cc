// A disk for a whole process, through LD_PRELOAD. In the folder that FAULTY_DISK names:
//   full    While this file exists, writes to other files fail with ENOSPC.
//   INODE   A link to that file's size at its last sync, so that a test can cut off the rest.
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>

namespace {

std::string ControlFile(const std::string& name) {
  const char* const folder = std::getenv("FAULTY_DISK");
  return std::string(folder != nullptr ? folder : "") + "/" + name;
}

template <typename Function>
Function* Real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int Sync(const char* name, int file) {
  struct stat state{};
  fstat(file, &state);
  const int result = Real<int(int)>(name)(file);
  // A link, since making one is atomic.
  const std::string path = ControlFile(std::to_string(state.st_ino));
  const std::string draft = path + "." + std::to_string(gettid());
  if (result == 0 && symlink(std::to_string(state.st_size).c_str(), draft.c_str()) == 0) {
    rename(draft.c_str(), path.c_str());
  }
  return result;
}

}  // namespace

extern "C" int fsync(int file) { return Sync("fsync", file); }

extern "C" int fdatasync(int file) { return Sync("fdatasync", file); }

extern "C" ssize_t write(int file, const void* data, size_t size) {
  static auto* const real = Real<decltype(write)>("write");
  struct stat state{};
  if (file > STDERR_FILENO && fstat(file, &state) == 0 && S_ISREG(state.st_mode) &&
      access(ControlFile("full").c_str(), F_OK) == 0) {
    errno = ENOSPC;
    return -1;
  }
  return real(file, data, size);
}
