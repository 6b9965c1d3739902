#include <sys/auxv.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/synchronization/mutex.h"
#include "cli/commands.h"

namespace {

// libgomp's threads spin for milliseconds at a barrier. Beside any other busy process, they take
// the core from the thread they wait for, and a pass slows tenfold. It reads its settings only as
// it loads, hence the restart.
void ShortenSpinning(char** argv) {
  if (std::getenv("GOMP_SPINCOUNT") != nullptr || std::getenv("OMP_WAIT_POLICY") != nullptr) return;
  if (setenv("GOMP_SPINCOUNT", "2000", 1) != 0) return;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  execv(reinterpret_cast<const char*>(getauxval(AT_EXECFN)), argv);
}

}  // namespace

int main(int argc, char** argv) {
  ShortenSpinning(argv);
  // Debian's Abseil would check the order of locks under one global lock, and abort on a doubt.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  return memshift::RunProgram(argc, argv, [](memshift::Command program) {
    memshift::AddServerCommands(program);
    memshift::AddMemoryCommands(program);
    memshift::AddSessionCommands(program);
    memshift::AddKeyCommands(program);
    memshift::AddBackupCommands(program);
    memshift::AddChatCommand(program);
    memshift::AddDemoCommand(program);
    memshift::AddBenchCommand(program);
    memshift::AddEvalCommands(program);
  });
}
