#include "base/status.h"
#include "cli/commands.h"
#include "cli/server_flags.h"
#include "cli/terminal.h"
#include "services/common/address.h"
#include "services/memory_store/files/folder_tools.h"

namespace memshift {
namespace {

struct BackupFlags {
  Endpoint store{kDefaultGrpcAddress};
  double timeout = 3600;
  RestoreOptions folders;
  std::string records;
  bool json = false;
};

absl::Status ShowNoteCount(const absl::StatusOr<int64_t>& notes, const char* verb, bool json) {
  RETURN_IF_ERROR(notes.status());
  Print(json ? fmt::format("{{\"notes\":{}}}\n", *notes)
             : fmt::format("{} {} notes\n", verb, *notes));
  return absl::OkStatus();
}

}  // namespace

absl::Status ShowFolderCheck(const std::string& data, bool accepts_loss, bool json) {
  return ShowNoteCount(VerifyFolder(data, accepts_loss), "verified", json);
}

void AddBackupCommands(Command program) {
  Command backup = program.Subcommand("backup", "Copy a running store's notes into a new folder");
  auto& flags = backup.State<BackupFlags>();
  backup.Add("FOLDER", flags.folders.backup, "Where to").Required();
  backup.Add("--server", flags.store.address, "HOST:PORT of the store's gRPC port");
  backup.Add("--timeout", flags.timeout, "The most seconds that it may take").Range(1, 86400);
  AddCredentialFlags(backup, flags.store.credentials);
  backup.OnRun([&flags] {
    RETURN_IF_ERROR(flags.store.credentials.Check());
    return ShowNoteCount(BackUp(flags.store, flags.folders.backup, absl::Seconds(flags.timeout)),
                         "backed up", flags.json);
  });

  Command restore =
      program.Subcommand("restore", "Fill a data folder from a backup, less later erasures");
  restore.Add("FOLDER", flags.folders.backup, "The backup").Required();
  restore.Add("--data", flags.folders.data, "The data folder, which must have no notes").Required();
  restore.Add("--erasures", flags.folders.erasures,
              "The log of erasures, if --data does not have it");
  restore.Add("--no-erasures", flags.folders.no_erasures,
              "Go on without the log of the store that was backed up");
  restore.OnRun([&flags] { return ShowNoteCount(Restore(flags.folders), "restored", flags.json); });

  Command migrate = program.Subcommand("migrate", "Move a stopped store's notes into PostgreSQL");
  migrate.Add("--data", flags.folders.data, "The data folder, which keeps only its KV").Required();
  migrate.Add("--records", flags.records, "The URL of an empty database").Required();
  migrate.OnRun([&flags] {
    return ShowNoteCount(Migrate(flags.folders.data, flags.records), "moved", flags.json);
  });
  for (Command command : {backup, restore, migrate})
    command.Add("--json", flags.json, "Print JSON");
}

}  // namespace memshift
