#include "services/memory_store/records/postgres/schema.h"

#include "services/memory_store/records/bytes.h"
#include "services/memory_store/records/note_format.h"
#include "services/memory_store/records/postgres/columns.h"
#include "services/memory_store/records/postgres/transaction.h"
#include "services/memory_store/records/postgres/writes.h"

namespace memshift::postgres {
namespace {

// The one at index n makes version n + 1. Once released, it never changes.
// docs/reference/formats.md describes the tables.
constexpr const char* kMigrations[] = {R"(
  CREATE TABLE memshift_rows (key bytea PRIMARY KEY, value bytea NOT NULL);
  CREATE TABLE memshift_log (id bigint NOT NULL, head bigint NOT NULL);
  INSERT INTO memshift_log VALUES (('x' || left(md5(gen_random_uuid()::text), 15))::bit(60)::bigint, 1);
  CREATE TABLE memshift_pending (
    id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY, event bytea NOT NULL,
    erasure bytea NOT NULL, owner bytea NOT NULL);
  CREATE TABLE memshift_changes (
    position bigint PRIMARY KEY, event bytea NOT NULL, time timestamptz NOT NULL DEFAULT now());
  CREATE TABLE memshift_stores (id text PRIMARY KEY, lease_end timestamptz NOT NULL);
  CREATE TABLE memshift_duties (
    store text REFERENCES memshift_stores ON DELETE CASCADE, erasure bytea, owner bytea NOT NULL,
    position bigint NOT NULL, done timestamptz, leased bytea[], confirmed bytea[],
    PRIMARY KEY (store, erasure));
)",
                                       R"(
  LOCK memshift_rows;
  CREATE TABLE memshift_notes (
    tenant text COLLATE "C", kind text COLLATE "C", owner text COLLATE "C", id text COLLATE "C",
    text text NOT NULL, metadata text, etag text NOT NULL,
    create_time timestamptz NOT NULL, update_time timestamptz NOT NULL, expire_time timestamptz,
    create_nanos smallint NOT NULL, update_nanos smallint NOT NULL, expire_nanos smallint,
    stripe smallint NOT NULL, bytes int NOT NULL, words int NOT NULL, terms bigint[] NOT NULL, counts int[] NOT NULL,
    PRIMARY KEY (tenant, kind, owner, id));
  CREATE INDEX ON memshift_notes USING gin (terms) WITH (gin_pending_list_limit = 512);
  CREATE INDEX ON memshift_notes (expire_time) WHERE expire_time IS NOT NULL;
  CREATE TABLE memshift_usage (
    tenant text COLLATE "C", kind text COLLATE "C", owner text COLLATE "C", stripe smallint,
    notes bigint NOT NULL, bytes bigint NOT NULL, words bigint NOT NULL, PRIMARY KEY (tenant, kind, owner, stripe));
  CREATE TABLE memshift_sessions (
    tenant text COLLATE "C", kind text COLLATE "C", owner text COLLATE "C", id text COLLATE "C",
    expire_time timestamptz NOT NULL, record bytea NOT NULL, PRIMARY KEY (tenant, kind, owner, id));
  CREATE INDEX ON memshift_sessions (expire_time);
  CREATE TABLE memshift_receipts (id bytea PRIMARY KEY, value bytea NOT NULL, expire_time timestamptz NOT NULL);
  CREATE INDEX ON memshift_receipts (expire_time);
  CREATE TABLE memshift_contexts (tenant text COLLATE "C" PRIMARY KEY, text text NOT NULL);
  CREATE TABLE memshift_erasures (id text PRIMARY KEY, owner_hash text NOT NULL);
  ALTER TABLE memshift_log ADD history text NOT NULL DEFAULT '';
  ALTER TABLE memshift_duties RENAME TO memshift_erasure_tasks;
  -- The planner's statistics would keep samples of what has been erased.
  ALTER TABLE memshift_notes ALTER owner SET STATISTICS 0, ALTER id SET STATISTICS 0, ALTER text SET STATISTICS 0,
    ALTER metadata SET STATISTICS 0, ALTER etag SET STATISTICS 0, ALTER terms SET STATISTICS 0;
  ALTER TABLE memshift_usage ALTER owner SET STATISTICS 0;
  ALTER TABLE memshift_sessions ALTER owner SET STATISTICS 0, ALTER id SET STATISTICS 0, ALTER record SET STATISTICS 0;
)",
                                       R"(
  CREATE TABLE memshift_responses (
    id bytea PRIMARY KEY, expire_time timestamptz NOT NULL, links bigint[] NOT NULL, record bytea NOT NULL);
  CREATE INDEX ON memshift_responses USING gin (links) WITH (fastupdate = off);
  CREATE INDEX ON memshift_responses (expire_time);
  ALTER TABLE memshift_responses ALTER record SET STATISTICS 0;
)"};

// Version 1 has the embedded database's rows in one table. Those of its keyword index, which start
// with "i", are most of them, and are made anew.
absl::Status MoveRowsToTables(Connection& connection) {
  RETURN_IF_ERROR(CopyInto(connection, [&](RecordReader::TakeChanges take) {
    ExportBatch batch(take);
    std::string history;
    RETURN_IF_ERROR(
        connection.ForEachRow("SELECT key, value FROM memshift_rows WHERE key < 'i' OR key >= 'j'",
                              [&](const Result& rows, int row) {
                                if (history.empty()) history = kFirstHistory;
                                if (rows.Bytes(row, 0) == kHistoryKey) history = rows.Bytes(row, 1);
                                return DecodeRow(rows.Bytes(row, 0), rows.Bytes(row, 1), batch);
                              }));
    batch.history = history;
    return batch.Flush();
  }));
  return connection.Run("DROP TABLE memshift_rows");
}

// Writing a note as it is gives it this build's terms.
absl::Status UpdateTerms(Connection& connection) {
  const auto rewrite = [&](const Changes& some) { return WriteChanges(connection, some); };
  ExportBatch batch(rewrite);
  RETURN_IF_ERROR(connection.ForEachRow(
      fmt::format("SELECT {} FROM memshift_notes", kNoteColumns), [&](const Result& rows, int row) {
        const v1::Memory note = ReadNoteRow(rows, row);
        if (!HasNewTerms(note.text())) return absl::OkStatus();
        batch.notes.push_back({ReadOwner(rows, row).tenant, note, note});
        return batch.Grew(note.ByteSizeLong());
      }));
  return batch.Flush();
}

}  // namespace

absl::StatusOr<uint64_t> PrepareTables(Pool& pool) {
  RETURN_IF_ERROR(pool.AwaitServer());
  ASSIGN_OR_RETURN(const auto connection, pool.Take());
  RETURN_IF_ERROR(
      connection->Begin(fmt::format("SELECT pg_advisory_xact_lock({}, -1);"
                                    "CREATE TABLE IF NOT EXISTS memshift_migrations (version "
                                    "bigint PRIMARY KEY, time timestamptz NOT NULL DEFAULT now())",
                                    kLockClass)));
  ASSIGN_OR_RETURN(const Result found,
                   connection->Query("SELECT max(version) FROM memshift_migrations"));
  const int stored = found.Bigint(0, 0);
  if (stored > 0) RETURN_IF_ERROR(CheckVersion("the database", stored, std::size(kMigrations)));
  for (int version = stored; version < std::size(kMigrations); ++version) {
    RETURN_IF_ERROR(connection->Run(fmt::format("{} INSERT INTO memshift_migrations VALUES ({})",
                                                kMigrations[version], version + 1)));
  }
  // The rows move once the tables are as this build writes them.
  if (stored < 2) RETURN_IF_ERROR(MoveRowsToTables(*connection));
  if (stored == 2) RETURN_IF_ERROR(UpdateTerms(*connection));
  ASSIGN_OR_RETURN(const Result log, connection->Query("SELECT id FROM memshift_log"));
  if (log.size() != 1) return DataLoss("the table memshift_log is damaged");
  RETURN_IF_ERROR(connection->Run("COMMIT"));
  return log.Bigint(0, 0);
}

}  // namespace memshift::postgres
