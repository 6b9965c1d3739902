#include "services/memory_store/records/postgres/writes.h"

#include "services/memory_store/records/note_format.h"
#include "services/memory_store/records/postgres/columns.h"

namespace memshift::postgres {
namespace {

using JsonRows = nlohmann::json::array_t;

std::string Given(const char* table) {
  return fmt::format("json_populate_recordset(NULL::memshift_{}, $1::json)", table);
}

// Runs a statement on notes, and adds those that it touches to the usage of their owners and
// tenants.
std::string Counted(int sign, const std::string& statement) {
  return fmt::format(R"(
    WITH touched AS ({1} RETURNING tenant, kind, owner, stripe, bytes, words)
    INSERT INTO memshift_usage AS usage
      SELECT tenant, coalesce(kind, ''), coalesce(owner, ''), stripe, {0} * count(*), {0} * sum(bytes), {0} * sum(words)
      FROM touched GROUP BY GROUPING SETS ((tenant, kind, owner, stripe), (tenant, stripe))
    ON CONFLICT (tenant, kind, owner, stripe) DO UPDATE SET
      notes = usage.notes + excluded.notes, bytes = usage.bytes + excluded.bytes, words = usage.words + excluded.words)",
                     sign, statement);
}

// Deletes the given rows. Each is looked up by its key, whatever the table's statistics say.
std::string DeleteGiven(const char* table, const char* key, const char* condition = "true") {
  return fmt::format(R"(
    DELETE FROM memshift_{0} WHERE ctid = ANY(ARRAY(
      SELECT (SELECT ctid FROM memshift_{0} AS stored
              WHERE (stored.tenant, stored.kind, stored.owner, stored.{1}) = (given.tenant, given.kind, given.owner, given.{1}) AND {2})
      FROM {3} AS given)))",
                     table, key, condition, Given(table));
}

absl::Status Write(Connection& connection, const std::string& sql, const JsonRows& rows) {
  return rows.empty() ? absl::OkStatus() : connection.Query(sql, {JsonParameter(rows)}).status();
}

absl::Status WriteNotes(Connection& connection, const Changes& changes) {
  for (const auto& [tenant, owner] : changes.erased) {
    const std::string theirs = " WHERE (tenant, kind, owner) = ($1::text, $2::text, $3::text)";
    for (const std::string& sql : {Counted(-1, "DELETE FROM memshift_notes" + theirs),
                                   "DELETE FROM memshift_usage" + theirs}) {
      RETURN_IF_ERROR(connection.Query(sql, OwnerParameters(tenant, owner)).status());
    }
  }
  JsonRows old_notes, new_notes, shrunk;
  for (const Changes::Note& note : changes.notes) {
    if (note.before) old_notes.push_back(NameRow(note.name()));
    if (note.after) {
      new_notes.push_back(NoteRow(note.tenant, *note.after));
    } else {
      shrunk.emplace_back(old_notes.back())["stripe"] = StripeOf(note.name().key());
    }
  }
  RETURN_IF_ERROR(Write(connection, Counted(-1, DeleteGiven("notes", "id")), old_notes));
  RETURN_IF_ERROR(Write(connection,
                        Counted(1, "INSERT INTO memshift_notes SELECT * FROM " + Given("notes")),
                        new_notes));
  return Write(connection, DeleteGiven("usage", "stripe", "stored.notes = 0"), shrunk);
}

absl::Status WriteSessions(Connection& connection, const Changes& changes) {
  JsonRows names, sessions;
  for (const auto& [name, after] : changes.sessions) {
    names.push_back(NameRow(name));
    if (!after) continue;
    nlohmann::json& row = sessions.emplace_back(names.back());
    row["expire_time"] =
        JsonTime(absl::FromUnixSeconds(after->session().expire_time().seconds() + 1));
    row["record"] = JsonBytes(EncodeSession(*after));
  }
  RETURN_IF_ERROR(Write(connection, DeleteGiven("sessions", "id"), names));
  return Write(connection, "INSERT INTO memshift_sessions SELECT * FROM " + Given("sessions"),
               sessions);
}

absl::Status WriteResponses(Connection& connection, const Changes& changes) {
  JsonRows ended, responses;
  for (const uint64_t link : EndedLinks(changes)) ended.emplace_back(static_cast<int64_t>(link));
  for (const v1::StoredResponse& response : changes.responses) {
    const std::set<uint64_t> links = LinksOf(response);
    responses.push_back(
        {{"id", JsonBytes(response.id())},
         {"expire_time", JsonTime(absl::FromUnixSeconds(response.expire_time().seconds() + 1))},
         {"links", std::vector<int64_t>(links.begin(), links.end())},
         {"record", JsonBytes(EncodeResponse(response))}});
  }
  RETURN_IF_ERROR(Write(connection, R"(
    DELETE FROM memshift_responses WHERE links && ARRAY(SELECT json_array_elements_text($1::json)::bigint))",
                        ended));
  return Write(connection,
               fmt::format("INSERT INTO memshift_responses SELECT * FROM {} ON CONFLICT DO NOTHING",
                           Given("responses")),
               responses);
}

absl::Status WriteRest(Connection& connection, const Changes& changes) {
  JsonRows receipts, contexts, erasures, events;
  for (const auto& [id, value] : changes.receipts) {
    receipts.push_back({{"id", JsonBytes(id)},
                        {"value", JsonBytes(value)},
                        {"expire_time", JsonTime(absl::Now() + kReceiptLife)}});
  }
  for (const auto& [tenant, text] : changes.contexts)
    contexts.push_back({{"tenant", ToText(tenant)}, {"text", ToText(text)}});
  for (const LoggedErasure& erasure : changes.erasures)
    erasures.push_back({{"id", erasure.id}, {"owner_hash", erasure.owner_hash}});
  for (const v1::NoteEvent& event : changes.events) {
    const bool erases = event.kind() == v1::NoteEvent::KIND_ERASED;
    events.push_back(
        {{"event", JsonBytes(event.SerializeAsString())},
         {"erasure", JsonBytes(erases ? event.id() : "")},
         {"owner",
          JsonBytes(erases ? OwnerHash(OwnerPrefix(event.tenant(), event.owner())) : "")}});
  }
  const auto insert = [](const char* table, const char* on_conflict) {
    return fmt::format("INSERT INTO memshift_{} SELECT * FROM {} ON CONFLICT {}", table,
                       Given(table), on_conflict);
  };
  RETURN_IF_ERROR(Write(connection, insert("receipts", "DO NOTHING"), receipts));
  RETURN_IF_ERROR(Write(
      connection, insert("contexts", "(tenant) DO UPDATE SET text = excluded.text"), contexts));
  RETURN_IF_ERROR(Write(connection, insert("erasures", "DO NOTHING"), erasures));
  if (changes.history) {
    RETURN_IF_ERROR(
        connection.Query("UPDATE memshift_log SET history = $1::text", {*changes.history})
            .status());
  }
  return Write(
      connection,
      "INSERT INTO memshift_pending (event, erasure, owner) SELECT event, erasure, owner FROM " +
          Given("pending"),
      events);
}

}  // namespace

absl::Status WriteChanges(Connection& connection, const Changes& changes) {
  RETURN_IF_ERROR(WriteNotes(connection, changes));
  RETURN_IF_ERROR(WriteSessions(connection, changes));
  RETURN_IF_ERROR(WriteResponses(connection, changes));
  return WriteRest(connection, changes);
}

}  // namespace memshift::postgres
