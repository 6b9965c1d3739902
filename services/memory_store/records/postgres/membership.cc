#include "services/memory_store/records/postgres/membership.h"

#include <spdlog/spdlog.h>

#include "base/status.h"

namespace memshift::postgres {
namespace {

constexpr absl::Duration kFollowPeriod = absl::Milliseconds(25);

// Logs when a repeated job starts to fail, and when it stops.
std::function<void()> Logged(const char* job, std::function<absl::Status()> run) {
  return [job, run = std::move(run), failing = false]() mutable {
    const absl::Status status = run();
    if (std::exchange(failing, !status.ok()) == !status.ok()) return;
    if (failing) return spdlog::warn("cannot {}: {}", job, Message(status));
    spdlog::info("can {} again", job);
  };
}

}  // namespace

Membership::Membership(const std::string& url, std::string store, absl::Duration watch_lease,
                       Handlers handlers)
    : pool_(url, /*size=*/3),
      store_(std::move(store)),
      watch_lease_(watch_lease),
      handlers_(std::move(handlers)) {}

absl::Status Membership::Join() {
  RETURN_IF_ERROR(Renew());
  // After any numbering that could not see this store, and so gave it no task.
  RETURN_IF_ERROR(Number());
  while (!CheckCurrent().ok()) RETURN_IF_ERROR(Follow());
  follower_.emplace(kFollowPeriod, Logged("follow the records", [this] { return Follow(); }));
  eraser_.emplace(kFollowPeriod, Logged("finish an erasure", [this] { return FinishErasures(); }));
  return absl::OkStatus();
}

absl::Status Membership::CheckCurrent() const {
  if (absl::ToUnixNanos(absl::Now()) < current_until_) return absl::OkStatus();
  return Unavailable("the store has not heard from PostgreSQL lately");
}

// It outlasts any lease that a watcher is given before the next renewal: that is within a tenth,
// and the store is current for half of one more.
absl::Status Membership::Renew() {
  const absl::Time now = absl::Now();
  RETURN_IF_ERROR(pool_
                      .Query(R"(
    WITH old_changes AS (
        DELETE FROM memshift_changes WHERE position IN (
          SELECT position FROM memshift_changes WHERE time < now() - interval '1 minute' FOR UPDATE SKIP LOCKED)),
      old_tasks AS (DELETE FROM memshift_erasure_tasks WHERE store = $1::text AND done < now() - interval '1 day')
    INSERT INTO memshift_stores VALUES ($1::text, now() + $2::bigint * interval '1 ms')
      ON CONFLICT (id) DO UPDATE SET lease_end = excluded.lease_end)",
                             {store_, Bigint(absl::ToInt64Milliseconds(2 * watch_lease_))})
                      .status());
  renewed_ = now;
  return absl::OkStatus();
}

// Under one row's lock, so that positions appear in order and without holes.
absl::Status Membership::Number() {
  ASSIGN_OR_RETURN(const auto connection, pool_.Take());
  return connection->Begin(R"(
    SELECT FROM memshift_log FOR UPDATE;
    WITH taken AS (DELETE FROM memshift_pending RETURNING *),
      numbered AS (SELECT head + row_number() OVER (ORDER BY taken.id) AS position, taken.* FROM taken, memshift_log),
      changes AS (INSERT INTO memshift_changes SELECT position, event FROM numbered),
      tasks AS (INSERT INTO memshift_erasure_tasks
                 SELECT store.id, erasure, owner, position FROM numbered, memshift_stores AS store WHERE erasure <> '')
    UPDATE memshift_log SET head = head + (SELECT count(*) FROM taken);
    COMMIT)");
}

absl::Status Membership::Follow() {
  while (true) {
    const absl::Time start = absl::Now();
    if (start - renewed_ > watch_lease_ / 10) RETURN_IF_ERROR(Renew());
    ASSIGN_OR_RETURN(const Result rows, pool_.Query(R"(
      SELECT head, EXISTS (SELECT FROM memshift_pending),
             EXISTS (SELECT FROM memshift_erasure_tasks WHERE store = $1::text AND done IS NULL), position, event
      FROM memshift_log LEFT JOIN
        (SELECT * FROM memshift_changes WHERE position > $2::bigint ORDER BY position LIMIT 4096) AS later ON true
      ORDER BY position)",
                                                    {store_, Bigint(position_)}));
    if (rows.size() == 0) return DataLoss("the table memshift_log is empty");
    const uint64_t head = rows.Bigint(0, 0);
    if (head != position_ && rows.Bigint(0, 3) != position_ + 1) {
      RETURN_IF_ERROR(handlers_.on_gap(head));
      position_ = head;
    }
    for (int row = 0; row < rows.size() && rows.Bigint(row, 3) == position_ + 1;
         ++row, ++position_) {
      v1::NoteEvent event;
      if (!event.ParseFromString(std::string(rows.Bytes(row, 4))))
        return DataLoss("a change is damaged");
      handlers_.on_event(std::move(event));
    }
    if (position_ != head) continue;
    current_until_ = absl::ToUnixNanos(start + watch_lease_ / 2);
    has_erasures_ = rows.Boolean(0, 2);
    return rows.Boolean(0, 1) ? Number() : absl::OkStatus();
  }
}

absl::Status Membership::FinishErasures() {
  if (!has_erasures_) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const Result rows,
      pool_.Query("SELECT erasure, owner FROM memshift_erasure_tasks WHERE store = $1::text "
                  "AND done IS NULL AND position <= $2::bigint",
                  {store_, Bigint(position_)}));
  std::vector<LoggedErasure> erasures;
  std::vector<std::string_view> ids;
  for (int row = 0; row < rows.size(); ++row) {
    erasures.push_back({std::string(rows.Bytes(row, 0)), std::string(rows.Bytes(row, 1))});
    ids.push_back(rows.Bytes(row, 0));
  }
  if (ids.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Confirmations heard, handlers_.erase(erasures));
  return pool_
      .Query(
          "UPDATE memshift_erasure_tasks SET done = now(), leased = $3::bytea[], confirmed = "
          "$4::bytea[] "
          "WHERE store = $1::text AND erasure = ANY($2::bytea[])",
          {store_, ByteaArray(ids), ByteaArray({heard.leased.begin(), heard.leased.end()}),
           ByteaArray({heard.confirmed.begin(), heard.confirmed.end()})})
      .status();
}

absl::StatusOr<Confirmations> Membership::AwaitErasure(const std::string& erasure,
                                                       const Interrupt& interrupt,
                                                       std::vector<std::string>& absent) {
  RETURN_IF_ERROR(Number());
  for (bool waiting = true; waiting; absl::SleepFor(kFollowPeriod)) {
    RETURN_IF_ERROR(interrupt());
    // This store has not lapsed while it runs, though its lease may have.
    ASSIGN_OR_RETURN(const Result open,
                     pool_.Query("SELECT store, lease_end > now() OR store = $2::text FROM "
                                 "memshift_erasure_tasks JOIN memshift_stores ON id = store "
                                 "WHERE erasure = $1::bytea AND done IS NULL",
                                 {erasure, store_}));
    absent.clear();
    waiting = false;
    for (int row = 0; row < open.size(); ++row) {
      absent.emplace_back(open.Bytes(row, 0));
      waiting |= open.Boolean(row, 1);
    }
  }
  // The changes so far may name the owner, and only a store that is absent still lacks them.
  ASSIGN_OR_RETURN(const Result watchers, pool_.Query(R"(
    WITH own AS (SELECT * FROM memshift_erasure_tasks WHERE erasure = $1::bytea),
      forgotten AS (DELETE FROM memshift_changes WHERE position <= (SELECT max(position) FROM own))
    SELECT watcher, watcher = ANY(confirmed) FROM own, unnest(leased) AS watcher)",
                                                      {erasure}));
  Confirmations heard;
  for (int row = 0; row < watchers.size(); ++row) {
    heard.leased.emplace(watchers.Bytes(row, 0));
    if (watchers.Boolean(row, 1)) heard.confirmed.emplace(watchers.Bytes(row, 0));
  }
  return heard;
}

}  // namespace memshift::postgres
