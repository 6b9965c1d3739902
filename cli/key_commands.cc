#include "base/status.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "services/common/key_file.h"

namespace memshift {
namespace {

struct KeyFlags {
  std::string file;
  std::string tenant;
  std::string role = "write";
};

}  // namespace

void AddKeyCommands(Command program) {
  Command add = program.Subcommand("key", "Manage API keys")
                    .Subcommand("add", "Print a new key, and add its hash to a file of keys");
  auto& flags = add.State<KeyFlags>();
  add.Add("--keys", flags.file, "The file, created if it is missing").Required();
  add.Add("--tenant", flags.tenant, "Whose key it is; a service's needs none");
  add.Add("--role", flags.role, "What it may do").OneOf({"read", "write", "service"});
  add.OnRun([&flags] {
    ASSIGN_OR_RETURN(const std::string key, AddKey(flags.file, flags.tenant, flags.role));
    Print(key + "\n");
    return absl::OkStatus();
  });
}

}  // namespace memshift
