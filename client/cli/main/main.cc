#include "client/cli/commands.h"

int main(int argc, char** argv) {
  return memshift::RunProgram(argc, argv, [](memshift::Command program) {
    memshift::AddStoreCommand(program);
    memshift::AddMemoryCommands(program);
  });
}
