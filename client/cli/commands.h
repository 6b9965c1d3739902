// The families of commands. Each is declared in the file of its name, and listed in main.cc.
#pragma once

#include "client/cli/command.h"

namespace memshift {

void AddMemoryCommands(Command program);
void AddStoreCommand(Command program);

}  // namespace memshift
