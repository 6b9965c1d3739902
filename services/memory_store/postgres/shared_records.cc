#include "services/memory_store/postgres/shared_records.h"

#include <spdlog/spdlog.h>

#include <map>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "services/memory_store/database.h"
#include "services/memory_store/embedded_records.h"
#include "services/memory_store/keys.h"
#include "services/memory_store/postgres/schema.h"

namespace memshift::postgres {
namespace {

constexpr int64_t kResultBytes = 4 << 20;  // of values, past which a query adds no more rows

// Of the rows that `source` gives, those that start within kResultBytes.
std::string FirstRowsOf(const char* source) {
  return fmt::format(
      "SELECT key, value FROM (SELECT key, value, sum(octet_length(value)) OVER (ORDER BY key ROWS "
      "UNBOUNDED PRECEDING) AS bytes "
      "FROM memshift_rows {}) AS found WHERE bytes - octet_length(value) < {} ORDER BY key",
      source, kResultBytes);
}

bool IsCut(const Result& rows) {
  int64_t bytes = 0;
  for (int row = 0; row < rows.size(); ++row) bytes += rows.Bytes(row, 1).size();
  return bytes >= kResultBytes;
}

// `Source` is a Pool or a Connection.
template <typename Source, typename Reader>
class SqlReader : public Reader {
 public:
  explicit SqlReader(Source& source) : source_(source) {}

  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) const override {
    ASSIGN_OR_RETURN(const Result rows,
                     source_.Query("SELECT value FROM memshift_rows WHERE key = $1::bytea", {key}));
    return rows.size() == 0 ? std::nullopt : std::optional(std::string(rows.Bytes(0, 0)));
  }

  absl::Status Scan(const std::string& prefix, const std::string& from,
                    RowReader::Visitor visit) const override {
    const std::string sql =
        FirstRowsOf("WHERE key >= $1::bytea AND key < $2::bytea ORDER BY key LIMIT $3::bigint");
    std::string next = prefix + from;
    for (int limit = 128;; limit = std::min(4 * limit, 8192)) {
      ASSIGN_OR_RETURN(const Result rows,
                       source_.Query(sql, {next, PrefixEnd(prefix), Bigint(limit)}));
      for (int row = 0; row < rows.size(); ++row) {
        ASSIGN_OR_RETURN(const bool more,
                         visit(rows.Bytes(row, 0).substr(prefix.size()), rows.Bytes(row, 1)));
        if (!more) return absl::OkStatus();
      }
      if (rows.size() < limit && !IsCut(rows)) return absl::OkStatus();
      next = std::string(rows.Bytes(rows.size() - 1, 0)) + '\0';
    }
  }

 protected:
  Source& source_;
};

// What a batch comes to. Its ranges are deleted first, so none may cover one of its own puts.
struct BatchEffect final : rocksdb::WriteBatch::Handler {
  void Put(const rocksdb::Slice& key, const rocksdb::Slice& value) override {
    rows[key.ToStringView()] = value.ToStringView();
  }
  void Delete(const rocksdb::Slice& key) override { rows[key.ToStringView()].reset(); }
  rocksdb::Status DeleteRangeCF(uint32_t /*family*/, const rocksdb::Slice& first,
                                const rocksdb::Slice& end) override {
    ranges.push_back({first.ToString(), end.ToString()});
    return rocksdb::Status::OK();
  }

  std::map<std::string_view, std::optional<std::string_view>> rows;
  std::vector<std::vector<std::string>> ranges;
};

absl::Status Apply(Connection& connection, const rocksdb::WriteBatch& batch,
                   const std::vector<v1::NoteEvent>& events) {
  BatchEffect effect;
  RETURN_IF_ERROR(FromRocks(batch.Iterate(&effect)));
  for (const auto& range : effect.ranges) {
    RETURN_IF_ERROR(
        connection
            .Query("DELETE FROM memshift_rows WHERE key >= $1::bytea AND key < $2::bytea", range)
            .status());
  }
  std::vector<std::string_view> deleted, keys, values;
  for (const auto& [key, value] : effect.rows) {
    (value ? keys : deleted).push_back(key);
    if (value) values.push_back(*value);
  }
  std::vector<std::string> messages, erasures, owners;
  for (const v1::NoteEvent& event : events) {
    const bool erases = event.kind() == v1::NoteEvent::KIND_ERASED;
    messages.push_back(event.SerializeAsString());
    erasures.push_back(erases ? event.id() : "");
    owners.push_back(erases ? OwnerHash(OwnerPrefix(event.tenant(), event.owner())) : "");
  }
  const auto array = [](const auto& items) { return ByteaArray({items.begin(), items.end()}); };
  return connection
      .Query(R"(
    WITH deleted AS (DELETE FROM memshift_rows WHERE key = ANY($1::bytea[])),
      put AS (INSERT INTO memshift_rows SELECT * FROM unnest($2::bytea[], $3::bytea[])
              ON CONFLICT (key) DO UPDATE SET value = excluded.value)
    INSERT INTO memshift_pending (event, erasure, owner)
      SELECT * FROM unnest($4::bytea[], $5::bytea[], $6::bytea[]))",
             {array(deleted), array(keys), array(values), array(messages), array(erasures),
              array(owners)})
      .status();
}

absl::Status LockStripes(Connection& connection, const Stripes& stripes) {
  std::vector<int> numbers;
  for (size_t i = 0; i < stripes.size(); ++i) {
    if (stripes[i]) numbers.push_back(i);
  }
  return connection.Begin(fmt::format(
      "SELECT pg_advisory_xact_lock({}, stripe) FROM unnest(ARRAY[{}]::int[]) AS stripe",
      kLockClass, absl::StrJoin(numbers, ",")));
}

class SqlTransaction final : public SqlReader<Connection, Transaction> {
 public:
  SqlTransaction(std::unique_ptr<Connection> connection, const OnChange& on_change)
      : SqlReader(*connection), connection_(std::move(connection)), on_change_(on_change) {}

  absl::Status Expect(const std::vector<std::string>& keys) const override {
    expected_.clear();
    if (keys.size() < 2) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Result rows, source_.Query(FirstRowsOf("WHERE key = ANY($1::bytea[])"),
                                                      {ByteaArray({keys.begin(), keys.end()})}));
    if (!IsCut(rows)) {
      for (const std::string& key : keys) expected_[key];
    }
    for (int row = 0; row < rows.size(); ++row)
      expected_[std::string(rows.Bytes(row, 0))] = rows.Bytes(row, 1);
    return absl::OkStatus();
  }

  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) const override {
    const auto found = expected_.find(key);
    return found != expected_.end() ? found->second : SqlReader::Get(key);
  }

  absl::Status Commit(rocksdb::WriteBatch& batch, std::vector<v1::NoteEvent> events) override {
    RETURN_IF_ERROR(Apply(source_, batch, events));
    RETURN_IF_ERROR(source_.Run("COMMIT"));
    for (v1::NoteEvent& event : events) on_change_(std::move(event));
    return absl::OkStatus();
  }

 private:
  const std::unique_ptr<Connection> connection_;
  const OnChange& on_change_;
  mutable std::map<std::string, std::optional<std::string>> expected_;
};

class SqlRecords final : public SqlReader<Pool, Records> {
 public:
  SqlRecords(Pool& pool, OnChange on_change) : SqlReader(pool), on_change_(std::move(on_change)) {}

  absl::StatusOr<std::unique_ptr<RowReader>> Snapshot() const override {
    ASSIGN_OR_RETURN(auto connection, source_.Take());
    RETURN_IF_ERROR(connection->Run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"));
    return std::make_unique<SqlTransaction>(std::move(connection), on_change_);
  }

  absl::StatusOr<std::unique_ptr<Transaction>> Begin(const Stripes& stripes) override {
    ASSIGN_OR_RETURN(auto connection, source_.Take());
    RETURN_IF_ERROR(LockStripes(*connection, stripes));
    return std::make_unique<SqlTransaction>(std::move(connection), on_change_);
  }

  absl::Status Purge(const std::vector<std::string>& /*prefixes*/) override {
    // It frees the rows' space. Only VACUUM FULL would rewrite the files, and it stops all reads.
    const auto connection = source_.Take();
    const absl::Status status =
        connection.ok()
            ? (*connection)
                  ->Run("VACUUM (SKIP_LOCKED) memshift_rows, memshift_changes, memshift_pending")
            : connection.status();
    if (!status.ok()) spdlog::warn("leaving erased rows to autovacuum: {}", Message(status));
    return absl::OkStatus();
  }

  absl::Status Checkpoint(const std::string& path) const override {
    ASSIGN_OR_RETURN(const auto moment, Snapshot());
    ASSIGN_OR_RETURN(const auto copy, OpenDatabase(path, NoteDatabaseOptions(/*compress=*/true)));
    RETURN_IF_ERROR(ForEachBatch(
        *moment, [&](rocksdb::WriteBatch& batch) { return FromRocks(copy->Write({}, &batch)); }));
    return FromRocks(copy->Flush({}));
  }

 private:
  const OnChange on_change_;
};

absl::StatusOr<uint64_t> ChecksumOfRows(const RowReader& rows) {
  uint64_t sum = 0;
  RETURN_IF_ERROR(rows.Scan("", "", [&](std::string_view key, std::string_view value) {
    sum = Checksum(value, Checksum(key, sum));
    return true;
  }));
  return sum;
}

}  // namespace

std::unique_ptr<Records> SharedRecords(Pool& pool, OnChange on_change) {
  return std::make_unique<SqlRecords>(pool, std::move(on_change));
}

absl::Status CopyRecords(const RowReader& source, Pool& pool) {
  ASSIGN_OR_RETURN(const uint64_t wanted, ChecksumOfRows(source));
  ASSIGN_OR_RETURN(const auto connection, pool.Take());
  RETURN_IF_ERROR(LockStripes(*connection, ~Stripes()));
  // A store that has merely started here has left the id of its history.
  ASSIGN_OR_RETURN(
      const Result any,
      connection->Query("SELECT FROM memshift_rows WHERE key <> $1::bytea LIMIT 1", {kHistoryKey}));
  if (any.size() == 0) {
    RETURN_IF_ERROR(connection->Run("DELETE FROM memshift_rows"));
    RETURN_IF_ERROR(ForEachBatch(
        source, [&](rocksdb::WriteBatch& batch) { return Apply(*connection, batch, {}); }));
    RETURN_IF_ERROR(connection->Run("ANALYZE memshift_rows"));
  }
  ASSIGN_OR_RETURN(const uint64_t found,
                   ChecksumOfRows(SqlReader<Connection, RowReader>(*connection)));
  if (found != wanted)
    return FailedPrecondition("the database has other records: name an empty one");
  return connection->Run("COMMIT");
}

}  // namespace memshift::postgres
