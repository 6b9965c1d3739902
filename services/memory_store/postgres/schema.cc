#include "services/memory_store/postgres/schema.h"

#include "services/memory_store/bytes.h"

namespace memshift::postgres {
namespace {

// The one at index n makes version n + 1. Once released, it never changes. docs/formats.md
// describes the tables.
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
)"};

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
  int version = found.Bigint(0, 0);
  if (version > 0) RETURN_IF_ERROR(CheckVersion("the database", version, std::size(kMigrations)));
  for (; version < std::size(kMigrations); ++version) {
    RETURN_IF_ERROR(connection->Run(fmt::format("{} INSERT INTO memshift_migrations VALUES ({})",
                                                kMigrations[version], version + 1)));
  }
  ASSIGN_OR_RETURN(const Result log, connection->Query("SELECT id FROM memshift_log"));
  if (log.size() != 1) return DataLoss("the table memshift_log is damaged");
  RETURN_IF_ERROR(connection->Run("COMMIT"));
  return log.Bigint(0, 0);
}

}  // namespace memshift::postgres
