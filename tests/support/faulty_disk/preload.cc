// A disk for a whole process, through LD_PRELOAD. In the folder that FAULTY_DISK names:
//   fault   A link to "ERRNO CALL TEXT". While it is there, that call fails on each file whose path
//   has
//           the text. The call is write, sync, or half: a write that stores half of its bytes
//           first.
//   hit     Is made when a call has failed.
//   INODE   A link to that file's size at its last sync, so that a test can cut off the rest.
#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <sstream>
#include <string>

namespace {

std::string ControlFile(const std::string& name) {
  const char* const folder = std::getenv("FAULTY_DISK");
  return std::string(folder != nullptr ? folder : "") + "/" + name;
}

std::string Target(const std::string& link) {
  char text[4096];
  const ssize_t size = readlink(link.c_str(), text, sizeof text);
  return size > 0 ? std::string(text, size) : "";
}

// Sets errno if it does.
bool Fails(const std::string& call, int file) {
  int error = 0;
  std::string failing;
  std::string text;
  std::istringstream(Target(ControlFile("fault"))) >> error >> failing >> text;
  if (failing != call || file <= STDERR_FILENO) return false;
  const std::string path = Target("/proc/self/fd/" + std::to_string(file));
  if (!path.starts_with('/') || path.find(text) == path.npos) return false;
  mkdir(ControlFile("hit").c_str(), 0700);
  errno = error;
  return true;
}

template <typename Function>
Function* Real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int Sync(const char* name, int file) {
  if (Fails("sync", file)) return -1;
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
  if (Fails("half", file)) {
    const int error = errno;
    real(file, data, size / 2);
    errno = error;
    return -1;
  }
  return Fails("write", file) ? -1 : real(file, data, size);
}
