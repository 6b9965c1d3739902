#include "services/memory_store/records/postgres/shared_records.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_join.h"
#include "proto/limits.h"
#include "services/memory_store/records/embedded/embedded_records.h"
#include "services/memory_store/records/postgres/columns.h"
#include "services/memory_store/records/postgres/schema.h"
#include "services/memory_store/records/postgres/transaction.h"

namespace memshift::postgres {
namespace {

absl::Status LockStripes(Connection& connection, const Stripes& stripes) {
  std::vector<int> numbers;
  for (size_t i = 0; i < stripes.size(); ++i) {
    if (stripes[i]) numbers.push_back(i);
  }
  return connection.Begin(fmt::format(
      "SELECT pg_advisory_xact_lock({}, stripe) FROM unnest(ARRAY[{}]::int[]) AS stripe",
      kLockClass, absl::StrJoin(numbers, ",")));
}

class PooledTransaction final : public SqlTransaction {
 public:
  PooledTransaction(std::unique_ptr<Connection> connection, const OnChange& on_change)
      : SqlTransaction(*connection), taken_(std::move(connection)), on_change_(on_change) {}

  absl::Status Commit(const Changes& changes) override {
    RETURN_IF_ERROR(SqlTransaction::Commit(changes));
    for (const v1::NoteEvent& event : changes.events) on_change_(event);
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<Connection> taken_;
  const OnChange& on_change_;
};

class SqlRecords final : public Records {
 public:
  SqlRecords(Pool& pool, OnChange on_change) : pool_(pool), on_change_(std::move(on_change)) {}

  absl::StatusOr<std::unique_ptr<RecordReader>> Latest() const override {
    ASSIGN_OR_RETURN(auto connection, pool_.Take());
    return std::make_unique<PooledTransaction>(std::move(connection), on_change_);
  }

  absl::StatusOr<std::unique_ptr<RecordReader>> Snapshot() const override {
    ASSIGN_OR_RETURN(auto connection, pool_.Take());
    RETURN_IF_ERROR(
        connection->Run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off"));
    return std::make_unique<PooledTransaction>(std::move(connection), on_change_);
  }

  absl::StatusOr<std::unique_ptr<Transaction>> Begin(const Stripes& stripes) override {
    ASSIGN_OR_RETURN(auto connection, pool_.Take());
    RETURN_IF_ERROR(LockStripes(*connection, stripes));
    return std::make_unique<PooledTransaction>(std::move(connection), on_change_);
  }

  absl::Status Expire(
      absl::Time now,
      absl::FunctionRef<absl::Status(std::span<const NoteName>)> delete_notes) override {
    constexpr char kDue[] = "WHERE expire_time < $1::text::timestamptz";
    static const std::string kSql = fmt::format(R"(
      WITH sessions AS (DELETE FROM memshift_sessions WHERE ctid = ANY(ARRAY(SELECT ctid FROM memshift_sessions {0} LIMIT 100000 FOR UPDATE SKIP LOCKED))),
        responses AS (DELETE FROM memshift_responses WHERE ctid = ANY(ARRAY(SELECT ctid FROM memshift_responses {0} LIMIT 10000 FOR UPDATE SKIP LOCKED))),
        receipts AS (DELETE FROM memshift_receipts WHERE ctid = ANY(ARRAY(SELECT ctid FROM memshift_receipts {0} LIMIT 100000 FOR UPDATE SKIP LOCKED)))
      SELECT tenant, kind, owner, id FROM memshift_notes {0} ORDER BY expire_time LIMIT {1})",
                                                kDue, kMaxBatchNotes);
    while (true) {
      ASSIGN_OR_RETURN(const Result rows, pool_.Query(kSql, {JsonTime(now)}));
      std::vector<NoteName> due;
      for (int row = 0; row < rows.size(); ++row) {
        const auto [tenant, owner] = ReadOwner(rows, row);
        due.push_back({tenant, owner, FromText(rows.Bytes(row, 3))});
      }
      if (!due.empty()) RETURN_IF_ERROR(delete_notes(due));
      if (due.size() < kMaxBatchNotes) return absl::OkStatus();
    }
  }

  // It frees the rows' space. Only VACUUM FULL would rewrite the files, and it stops all reads.
  absl::Status Purge(std::span<const OwnerName> /*owners*/) override {
    const absl::Status status =
        pool_
            .Query(
                "VACUUM (SKIP_LOCKED) memshift_notes, memshift_usage, "
                "memshift_sessions, memshift_responses, memshift_changes, memshift_pending")
            .status();
    if (!status.ok()) spdlog::warn("leaving erased rows to autovacuum: {}", Message(status));
    return absl::OkStatus();
  }

  absl::Status Checkpoint(const std::string& path) const override {
    ASSIGN_OR_RETURN(const auto moment, Snapshot());
    ASSIGN_OR_RETURN(const auto copy, OpenEmbeddedRecords({.path = path}));
    return moment->Export([&](const Changes& some) {
      ASSIGN_OR_RETURN(const auto transaction, copy->Begin({}));
      return transaction->Commit(some);
    });
  }

 private:
  Pool& pool_;
  const OnChange on_change_;
};

}  // namespace

std::unique_ptr<Records> SharedRecords(Pool& pool, OnChange on_change) {
  return std::make_unique<SqlRecords>(pool, std::move(on_change));
}

absl::Status CopyRecords(const RecordReader& source, Pool& pool) {
  ASSIGN_OR_RETURN(const auto connection, pool.Take());
  RETURN_IF_ERROR(LockStripes(*connection, ~Stripes()));
  // Reading the source's own index takes a while, during which nothing is written.
  RETURN_IF_ERROR(connection->Run("SET LOCAL idle_in_transaction_session_timeout = 0"));
  RETURN_IF_ERROR(
      CopyInto(*connection, [&](RecordReader::TakeChanges take) { return source.Export(take); }));
  return connection->Run("COMMIT");
}

}  // namespace memshift::postgres
