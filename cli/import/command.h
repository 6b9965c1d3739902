#pragma once

#include <string>

#include "cli/command.h"
#include "cli/import/importer.h"

namespace memshift {

struct ImportFlags {
  ImportSource source;
  std::string time_zone = "UTC";
  ImportOptions options;
};

void AddImportFlags(Command command, ImportFlags& flags);

// `memshift memory import`, with its progress, remarks and report.
absl::Status RunImport(const ImportFlags& flags, const v1::Owner& owner, bool json,
                       const MemoryClient& client);

}  // namespace memshift
