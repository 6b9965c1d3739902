#include "client/cli/commands.h"

int main(int argc, char** argv) {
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
