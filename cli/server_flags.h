// Flags that several commands share.
#pragma once

#include "cli/command.h"
#include "services/node/node.h"

namespace memshift {

// Small enough for a laptop, and able to answer from notes.
inline constexpr char kExampleModel[] = "HuggingFaceTB/SmolLM2-360M-Instruct";

// --model, which is required unless `options` names one, and the device that it runs on.
void AddModelFlags(Command command, RuntimeOptions& options, bool optional = false);

void AddEngineFlags(Command command, EngineOptions& options);

// The model's flags and the settings of the roles that `options` has, but no address or folder.
void AddRoleFlags(Command command, NodeOptions& options);

}  // namespace memshift
