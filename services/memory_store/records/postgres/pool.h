// Connections to PostgreSQL, through libpq.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"

struct pg_conn;
struct pg_result;

namespace memshift::postgres {

// Parameters and results are in PostgreSQL's binary form, so a statement casts each parameter.
std::string Bigint(int64_t value);
std::string ByteaArray(const std::vector<std::string_view>& items);

class Result {
 public:
  explicit Result(pg_result* result);

  int size() const;
  std::string_view Bytes(int row, int column) const;  // empty for NULL
  int64_t Bigint(int row, int column) const;          // or a narrower integer that is not negative
  bool Boolean(int row, int column) const { return Bytes(row, column) == "\1"; }

 private:
  std::shared_ptr<pg_result> result_;
};

class Pool;

// For one thread. It goes back to its pool when destroyed, and an open transaction is rolled back.
class Connection {
 public:
  Connection(Pool& pool, pg_conn* connection) : pool_(pool), connection_(connection) {}
  Connection(const Connection&) = delete;
  ~Connection();

  // A server that is lost, read-only or silent for 30 seconds gives UNAVAILABLE.
  absl::StatusOr<Result> Query(const std::string& sql,
                               const std::vector<std::string>& parameters = {});
  absl::Status Run(const std::string& statements);
  // Visits each row of a query that may give very many. Call within a transaction.
  absl::Status ForEachRow(const std::string& sql,
                          absl::FunctionRef<absl::Status(const Result&, int row)> visit);
  // Starts a transaction that is durable once committed, and that a stalled process cannot hold.
  absl::Status Begin(const std::string& statements);

 private:
  absl::StatusOr<Result> Finish(bool sent);

  Pool& pool_;
  pg_conn* const connection_;
};

// Threads may share one.
class Pool {
 public:
  // `url` is libpq's, and may name several hosts, of which the primary is used.
  Pool(std::string url, int size) : url_(std::move(url)), free_(size) {}
  ~Pool();

  // Waits a few seconds for a server that is starting.
  absl::Status AwaitServer();
  absl::StatusOr<std::unique_ptr<Connection>> Take();
  absl::StatusOr<Result> Query(const std::string& sql,
                               const std::vector<std::string>& parameters = {});

 private:
  friend class Connection;
  void Give(pg_conn* connection);

  const std::string url_;
  Mutex mutex_;
  int free_ GUARDED_BY(mutex_);  // How many more may be taken.
  std::vector<pg_conn*> idle_ GUARDED_BY(mutex_);
};

}  // namespace memshift::postgres
