#include "services/memory_store/records/postgres/pool.h"

#include <libpq-fe.h>
#include <poll.h>

#include <array>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "services/common/overload.h"
#include "services/memory_store/records/bytes.h"

namespace memshift::postgres {
namespace {

constexpr int kSilenceMilliseconds = 30'000;
constexpr absl::Duration kStartPatience = absl::Seconds(10);
constexpr absl::Duration kPoolPatience = absl::Seconds(10);

// What the URL says wins over those before it. Text is never converted, whatever the database's
// encoding.
constexpr std::array<const char*, 8> kSettingNames{"fallback_application_name",
                                                   "target_session_attrs",
                                                   "connect_timeout",
                                                   "tcp_user_timeout",
                                                   "keepalives_idle",
                                                   "dbname",
                                                   "client_encoding"};

auto SettingValues(const std::string& url) {
  return std::array<const char*, 8>{"memshift", "read-write", "2",        "5000",
                                    "5",        url.c_str(),  "SQL_ASCII"};
}

absl::Status Lost(const PGconn* connection) {
  std::string cause(absl::StripAsciiWhitespace(PQerrorMessage(connection)));
  absl::RemoveExtraAsciiWhitespace(&cause);
  return Unavailable("cannot reach PostgreSQL: {}", cause);
}

// Only the primary message, since the details may quote a row.
absl::Status StatusOf(const PGresult* result, const PGconn* connection) {
  if (PQresultStatus(result) != PGRES_FATAL_ERROR) return absl::OkStatus();
  const char* const field = PQresultErrorField(result, PG_DIAG_SQLSTATE);
  if (field == nullptr) return Lost(connection);
  const std::string_view code = field;
  const char* const message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
  if (code == "53100") return ResourceExhausted("PostgreSQL's disk is full");
  if (code == "22021") return InvalidArgument("a name is not valid UTF-8");
  for (const char* passing : {"08", "25", "40", "53", "57"}) {
    if (code.starts_with(passing)) return Unavailable("PostgreSQL: {}", message);
  }
  return Internal("PostgreSQL: {}", message);
}

bool AwaitSocket(const PGconn* connection, int16_t events, int milliseconds) {
  pollfd socket{PQsocket(connection), events};
  return poll(&socket, 1, milliseconds) != 0;
}

}  // namespace

std::string Bigint(int64_t value) {
  std::string bytes;
  AppendInteger(bytes, value);
  return bytes;
}

std::string ByteaArray(const std::vector<std::string_view>& items) {
  constexpr int kByteaType = 17;
  std::string bytes;
  // One dimension, no nulls, the type, the length and the first index.
  for (const int32_t field : {1, 0, kByteaType, static_cast<int>(items.size()), 1})
    AppendInteger(bytes, field);
  for (const std::string_view item : items) {
    AppendInteger<int32_t>(bytes, item.size());
    bytes.append(item);
  }
  return bytes;
}

Result::Result(pg_result* result) : result_(result, PQclear) {}

int Result::size() const { return PQntuples(result_.get()); }

std::string_view Result::Bytes(int row, int column) const {
  return {PQgetvalue(result_.get(), row, column),
          static_cast<size_t>(PQgetlength(result_.get(), row, column))};
}

int64_t Result::Bigint(int row, int column) const {
  uint64_t value = 0;
  for (const char byte : Bytes(row, column)) value = value << 8 | static_cast<uint8_t>(byte);
  return value;
}

Connection::~Connection() {
  if (PQtransactionStatus(connection_) == PQTRANS_INTRANS) Run("ROLLBACK").IgnoreError();
  pool_.Give(connection_);
}

absl::StatusOr<Result> Connection::Query(const std::string& sql,
                                         const std::vector<std::string>& parameters) {
  std::vector<const char*> values;
  std::vector<int> lengths;
  for (const std::string& parameter : parameters) {
    values.push_back(parameter.data());
    lengths.push_back(parameter.size());
  }
  const std::vector<int> binary(parameters.size(), 1);
  return Finish(PQsendQueryParams(connection_, sql.c_str(), values.size(), nullptr, values.data(),
                                  lengths.data(), binary.data(), /*resultFormat=*/1));
}

absl::Status Connection::Run(const std::string& statements) {
  return Finish(PQsendQuery(connection_, statements.c_str())).status();
}

absl::Status Connection::ForEachRow(const std::string& sql,
                                    absl::FunctionRef<absl::Status(const Result&, int row)> visit) {
  RETURN_IF_ERROR(Run("DECLARE memshift_cursor NO SCROLL CURSOR FOR " + sql));
  while (true) {
    ASSIGN_OR_RETURN(const Result rows, Query("FETCH 64 FROM memshift_cursor"));
    if (rows.size() == 0) return Run("CLOSE memshift_cursor");
    for (int row = 0; row < rows.size(); ++row) RETURN_IF_ERROR(visit(rows, row));
  }
}

absl::Status Connection::Begin(const std::string& statements) {
  return Run(
      "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s';"
      "SELECT set_config('synchronous_commit', 'on', true) WHERE "
      "current_setting('synchronous_commit') = 'off';" +
      statements);
}

absl::StatusOr<Result> Connection::Finish(bool sent) {
  if (!sent) return Lost(connection_);
  absl::StatusOr<Result> last = Result(nullptr);
  while (true) {
    for (int unsent = PQflush(connection_); unsent != 0 || PQisBusy(connection_);
         unsent = PQflush(connection_)) {
      if (unsent >= 0 &&
          !AwaitSocket(connection_, unsent ? POLLIN | POLLOUT : POLLIN, kSilenceMilliseconds)) {
        return Unavailable("PostgreSQL does not answer");
      }
      if (unsent < 0 || !PQconsumeInput(connection_)) return Lost(connection_);
    }
    PGresult* const next = PQgetResult(connection_);
    if (next == nullptr) return last;
    const Result result(next);
    const absl::Status status = StatusOf(next, connection_);
    if (last.ok()) last = status.ok() ? absl::StatusOr<Result>(result) : status;
    if (absl::IsUnavailable(status)) return last;  // Left unfinished, so the pool closes it.
  }
}

Pool::~Pool() {
  for (pg_conn* connection : idle_) PQfinish(connection);
}

absl::Status Pool::AwaitServer() {
  // libpq's own message could quote the password.
  PQconninfoOption* const parsed = PQconninfoParse(url_.c_str(), nullptr);
  if (parsed == nullptr)
    return InvalidArgument("--records is not a URL such as postgres://user@host/database");
  PQconninfoFree(parsed);
  const absl::Time end = absl::Now() + kStartPatience;
  while (PQpingParams(kSettingNames.data(), SettingValues(url_).data(), /*expand_dbname=*/1) !=
             PQPING_OK &&
         absl::Now() < end) {
    absl::SleepFor(absl::Milliseconds(200));
  }
  return Take().status();
}

absl::StatusOr<std::unique_ptr<Connection>> Pool::Take() {
  const auto has_room = [this]() REQUIRES(mutex_) { return free_ > 0; };
  {
    const MutexLock lock(mutex_);
    if (!mutex_.Await(has_room, kPoolPatience)) {
      return WithRetryHint(ResourceExhausted("every connection to PostgreSQL is busy"),
                           absl::Seconds(1));
    }
    --free_;
    while (!idle_.empty()) {
      pg_conn* const idle = idle_.back();
      idle_.pop_back();
      // A server speaks unasked only to say that it is going.
      if (!AwaitSocket(idle, POLLIN, 0)) return std::make_unique<Connection>(*this, idle);
      PQfinish(idle);
    }
  }
  PGconn* const fresh =
      PQconnectdbParams(kSettingNames.data(), SettingValues(url_).data(), /*expand_dbname=*/1);
  auto connection = std::make_unique<Connection>(*this, fresh);
  if (PQstatus(fresh) != CONNECTION_OK || PQsetnonblocking(fresh, 1) != 0) return Lost(fresh);
  PQsetNoticeProcessor(fresh, [](void*, const char*) {}, nullptr);
  return connection;
}

void Pool::Give(pg_conn* connection) {
  const MutexLock lock(mutex_);
  ++free_;
  if (PQtransactionStatus(connection) != PQTRANS_IDLE) return PQfinish(connection);
  idle_.push_back(connection);
}

absl::StatusOr<Result> Pool::Query(const std::string& sql,
                                   const std::vector<std::string>& parameters) {
  ASSIGN_OR_RETURN(const auto connection, Take());
  return connection->Query(sql, parameters);
}

}  // namespace memshift::postgres
