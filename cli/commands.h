// The families of commands. Each is declared in the file of its name, and listed in main.cc.
#pragma once

#include "cli/command.h"

namespace memshift {

void AddServerCommands(Command program);
void AddMemoryCommands(Command program);
void AddSessionCommands(Command program);
void AddKeyCommands(Command program);
void AddBackupCommands(Command program);
absl::Status ShowFolderCheck(const std::string& data, bool accepts_loss,
                             bool json);  // for `doctor`
void AddChatCommand(Command program);
void AddDemoCommand(Command program);
void AddBenchCommand(Command program);
void AddEvalCommands(Command program);
void AddSessionEvals(Command eval);

}  // namespace memshift
