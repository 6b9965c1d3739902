#include "services/memory_store/records/postgres/transaction.h"

#include "services/memory_store/records/note_format.h"
#include "services/memory_store/records/postgres/columns.h"
#include "services/memory_store/records/postgres/writes.h"

namespace memshift::postgres {
namespace {

constexpr int64_t kResultBytes = 4 << 20;  // of notes, past which a query adds no more rows
constexpr char kOfOwner[] = "(tenant, kind, owner) = ($1::text, $2::text, $3::text)";

// Of the notes that `source` gives, those that start within kResultBytes, each with its place.
std::string FirstNotesOf(const std::string& source, const char* order) {
  return fmt::format(R"(
    SELECT {0}, {1} FROM (
      SELECT *, sum(bytes) OVER (ORDER BY {1} ROWS UNBOUNDED PRECEDING) - bytes AS before FROM ({2}) AS notes) AS summed
    WHERE before < {3} ORDER BY summed.{1})",
                     kNoteColumns, order, source, kResultBytes);
}

bool IsCut(const Result& notes) {
  int64_t bytes = 0;
  for (int row = 0; row < notes.size(); ++row) bytes += notes.Bigint(row, kNoteBytesColumn);
  return bytes >= kResultBytes;
}

// It does not depend on their order.
uint64_t ChecksumOf(const Changes& all) {
  uint64_t sum = Checksum(all.history.value_or("")) - Checksum("");
  const auto add = [&](const std::string& key, const std::string& value) {
    sum += Checksum(value, Checksum(key));
  };
  for (const Changes::Note& note : all.notes)
    add(note.name().key(), EncodeNote(note.after.value_or(v1::Memory())));
  for (const auto& [name, after] : all.sessions)
    add(name.key(), EncodeSession(after.value_or(v1::SessionRecord())));
  for (const v1::StoredResponse& response : all.responses) add("", EncodeResponse(response));
  for (const auto& [id, value] : all.receipts) add(id, value);
  for (const auto& [tenant, text] : all.contexts) add(tenant, text);
  for (const LoggedErasure& erasure : all.erasures) add(erasure.id, erasure.owner_hash);
  return sum;
}

}  // namespace

absl::Status SqlTransaction::ReadNotes(
    std::span<const NoteName> names,
    absl::FunctionRef<absl::Status(size_t, v1::Memory)> take) const {
  // The limit makes it look each one up by its key, whatever the table's statistics say.
  static const std::string kSql = FirstNotesOf(R"(
    SELECT found.*, given.ordinality AS place
    FROM json_populate_recordset(NULL::memshift_notes, $1::json) WITH ORDINALITY AS given, LATERAL (
      SELECT * FROM memshift_notes AS stored
      WHERE (stored.tenant, stored.kind, stored.owner, stored.id) = (given.tenant, given.kind, given.owner, given.id) LIMIT 1) AS found
    WHERE given.ordinality > $2::bigint)",
                                               "place");
  nlohmann::json given = nlohmann::json::array();
  for (const NoteName& name : names) given.push_back(NameRow(name));
  for (int64_t done = 0; done < std::ssize(names);) {
    ASSIGN_OR_RETURN(const Result rows,
                     connection_.Query(kSql, {JsonParameter(given), Bigint(done)}));
    for (int row = 0; row < rows.size(); ++row) {
      done = rows.Bigint(row, kNoteBytesColumn + 1);
      RETURN_IF_ERROR(take(done - 1, ReadNoteRow(rows, row)));
    }
    if (!IsCut(rows)) break;
  }
  return absl::OkStatus();
}

absl::Status SqlTransaction::ListNotes(const NoteName& first, Visitor<v1::Memory> visit) const {
  static const std::string kSql = FirstNotesOf(
      fmt::format(
          "SELECT * FROM memshift_notes WHERE {} AND id >= $4::text ORDER BY id LIMIT $5::bigint",
          kOfOwner),
      "id");
  std::string from = first.id;
  for (int limit = 128;; limit = std::min(4 * limit, 8192)) {
    std::vector<std::string> parameters = OwnerParameters(first.tenant, first.owner);
    parameters.insert(parameters.end(), {ToText(from), Bigint(limit)});
    ASSIGN_OR_RETURN(const Result rows, connection_.Query(kSql, parameters));
    for (int row = 0; row < rows.size(); ++row) {
      v1::Memory note = ReadNoteRow(rows, row);
      from = note.id() + '\0';
      ASSIGN_OR_RETURN(const bool more, visit(std::move(note)));
      if (!more) return absl::OkStatus();
    }
    if (rows.size() < limit && !IsCut(rows)) return absl::OkStatus();
  }
}

absl::Status SqlTransaction::ListSessions(const NoteName& first,
                                          Visitor<v1::SessionRecord> visit) const {
  constexpr int kLimit = 64;
  static const std::string kSql = fmt::format(
      "SELECT id, record FROM memshift_sessions WHERE {} AND id >= $4::text ORDER BY id LIMIT {}",
      kOfOwner, kLimit);
  std::vector<std::string> parameters = OwnerParameters(first.tenant, first.owner);
  for (std::string& from = parameters.emplace_back(ToText(first.id));;) {
    ASSIGN_OR_RETURN(const Result rows, connection_.Query(kSql, parameters));
    for (int row = 0; row < rows.size(); ++row) {
      from = ToText(FromText(rows.Bytes(row, 0)) + '\0');
      ASSIGN_OR_RETURN(v1::SessionRecord record, DecodeSession(rows.Bytes(row, 1)));
      ASSIGN_OR_RETURN(const bool more, visit(std::move(record)));
      if (!more) return absl::OkStatus();
    }
    if (rows.size() < kLimit) return absl::OkStatus();
  }
}

absl::StatusOr<std::vector<OwnerName>> SqlTransaction::Owners() const {
  return OwnersOf(
      "SELECT tenant, kind, owner FROM memshift_usage WHERE kind <> '' UNION SELECT tenant, kind, "
      "owner FROM memshift_sessions",
      {});
}

absl::StatusOr<std::vector<OwnerName>> SqlTransaction::Spaces(const std::string& tenant) const {
  return OwnersOf(
      "SELECT DISTINCT tenant, kind, owner FROM memshift_usage WHERE tenant = $1::text AND kind = "
      "'space'",
      {ToText(tenant)});
}

absl::StatusOr<std::vector<OwnerName>> SqlTransaction::OwnersOf(
    const std::string& sql, const std::vector<std::string>& parameters) const {
  ASSIGN_OR_RETURN(const Result rows, connection_.Query(sql, parameters));
  std::vector<OwnerName> owners(rows.size());
  for (int row = 0; row < rows.size(); ++row) owners[row] = ReadOwner(rows, row);
  return owners;
}

absl::StatusOr<Totals> SqlTransaction::Sum(const char* column, const OwnerName& name) const {
  ASSIGN_OR_RETURN(
      const Result sums,
      connection_.Query(
          fmt::format("SELECT sum(notes)::bigint, sum({})::bigint FROM memshift_usage WHERE {}",
                      column, kOfOwner),
          OwnerParameters(name.tenant, name.owner)));
  return Totals{sums.Bigint(0, 0), sums.Bigint(0, 1)};
}

// A term is one owner's, so the index of terms alone finds the notes, and the rest only checks.
absl::Status SqlTransaction::ListPostings(const OwnerName& owner, uint64_t term,
                                          Visitor<Posting> visit) const {
  static const std::string kSql = fmt::format(R"(
    WITH found AS MATERIALIZED (
      SELECT tenant, kind, owner, id, counts[array_position(terms, $4::bigint)] AS count, words
      FROM memshift_notes WHERE terms @> ARRAY[$4::bigint])
    SELECT id, count, words FROM found WHERE {})",
                                              kOfOwner);
  std::vector<std::string> parameters = OwnerParameters(owner.tenant, owner.owner);
  parameters.push_back(Bigint(term));
  ASSIGN_OR_RETURN(const Result rows, connection_.Query(kSql, parameters));
  bool more = true;
  for (int row = 0; more && row < rows.size(); ++row) {
    ASSIGN_OR_RETURN(
        more, visit({FromText(rows.Bytes(row, 0)), static_cast<uint32_t>(rows.Bigint(row, 1)),
                     static_cast<uint32_t>(rows.Bigint(row, 2))}));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<std::string>> SqlTransaction::Receipt(const std::string& id) const {
  ASSIGN_OR_RETURN(
      const Result rows,
      connection_.Query("SELECT value FROM memshift_receipts WHERE id = $1::bytea", {id}));
  return rows.size() == 0 ? std::nullopt : std::optional(std::string(rows.Bytes(0, 0)));
}

absl::StatusOr<std::optional<v1::StoredResponse>> SqlTransaction::Response(
    const std::string& id) const {
  ASSIGN_OR_RETURN(
      const Result rows,
      connection_.Query("SELECT record FROM memshift_responses WHERE id = $1::bytea", {id}));
  if (rows.size() == 0) return std::nullopt;
  return DecodeResponse(rows.Bytes(0, 0));
}

absl::StatusOr<std::string> SqlTransaction::EncodingContext(const std::string& tenant) const {
  ASSIGN_OR_RETURN(const Result rows,
                   connection_.Query("SELECT text FROM memshift_contexts WHERE tenant = $1::text",
                                     {ToText(tenant)}));
  return rows.size() == 0 ? "" : FromText(rows.Bytes(0, 0));
}

absl::StatusOr<std::vector<LoggedErasure>> SqlTransaction::Erasures() const {
  ASSIGN_OR_RETURN(const Result rows,
                   connection_.Query("SELECT id, owner_hash FROM memshift_erasures"));
  std::vector<LoggedErasure> erasures(rows.size());
  for (int row = 0; row < rows.size(); ++row)
    erasures[row] = {std::string(rows.Bytes(row, 0)), std::string(rows.Bytes(row, 1))};
  return erasures;
}

absl::StatusOr<std::string> SqlTransaction::History() const {
  ASSIGN_OR_RETURN(const Result log, connection_.Query("SELECT history FROM memshift_log"));
  if (log.size() != 1) return DataLoss("the table memshift_log is damaged");
  return std::string(log.Bytes(0, 0));
}

absl::Status SqlTransaction::Export(TakeChanges take) const {
  ExportBatch batch(take);
  RETURN_IF_ERROR(connection_.ForEachRow(
      fmt::format("SELECT {} FROM memshift_notes", kNoteColumns), [&](const Result& rows, int row) {
        batch.notes.push_back({ReadOwner(rows, row).tenant, std::nullopt, ReadNoteRow(rows, row)});
        return batch.Grew(batch.notes.back().after->ByteSizeLong());
      }));
  RETURN_IF_ERROR(connection_.ForEachRow(
      "SELECT tenant, kind, owner, id, record FROM memshift_sessions",
      [&](const Result& rows, int row) {
        return DecodeRow(
            SessionRecordKey(ReadOwner(rows, row).prefix(), FromText(rows.Bytes(row, 3))),
            rows.Bytes(row, 4), batch);
      }));
  RETURN_IF_ERROR(connection_.ForEachRow(
      "SELECT record FROM memshift_responses", [&](const Result& rows, int row) {
        return DecodeRow(ResponseKey(""), rows.Bytes(row, 0), batch);
      }));
  RETURN_IF_ERROR(connection_.ForEachRow(
      "SELECT id, value FROM memshift_receipts", [&](const Result& rows, int row) {
        return DecodeRow(ReceiptKey(std::string(rows.Bytes(row, 0))), rows.Bytes(row, 1), batch);
      }));
  RETURN_IF_ERROR(connection_.ForEachRow(
      "SELECT tenant, text FROM memshift_contexts", [&](const Result& rows, int row) {
        return batch.Grew(
            (batch.contexts[FromText(rows.Bytes(row, 0))] = FromText(rows.Bytes(row, 1))).size());
      }));
  ASSIGN_OR_RETURN(batch.erasures, Erasures());
  ASSIGN_OR_RETURN(batch.history, History());
  return batch.Flush();
}

absl::Status SqlTransaction::Commit(const Changes& changes) {
  RETURN_IF_ERROR(WriteChanges(connection_, changes));
  return connection_.Run("COMMIT");
}

absl::Status CopyInto(Connection& connection,
                      absl::FunctionRef<absl::Status(RecordReader::TakeChanges)> source) {
  // A store that has merely started here has left only the id of its history.
  ASSIGN_OR_RETURN(const Result any, connection.Query(R"(
    SELECT FROM memshift_notes UNION ALL SELECT FROM memshift_sessions UNION ALL SELECT FROM memshift_receipts
    UNION ALL SELECT FROM memshift_responses UNION ALL SELECT FROM memshift_contexts UNION ALL SELECT FROM memshift_erasures LIMIT 1)"));
  uint64_t difference = 0;
  RETURN_IF_ERROR(source([&](const Changes& some) {
    difference += ChecksumOf(some);
    return any.size() == 0 ? WriteChanges(connection, some) : absl::OkStatus();
  }));
  RETURN_IF_ERROR(SqlTransaction(connection).Export([&](const Changes& some) {
    difference -= ChecksumOf(some);
    return absl::OkStatus();
  }));
  if (difference == 0) return connection.Run("ANALYZE memshift_notes, memshift_usage");
  return any.size() == 0
             ? DataLoss("the copy of the records differs from them, so nothing has changed")
             : FailedPrecondition("the database has other records: name an empty one");
}

}  // namespace memshift::postgres
