#include "services/memory_store/records/embedded/row_batch.h"

#include "services/memory_store/records/bytes.h"
#include "services/memory_store/records/note_format.h"

namespace memshift {
namespace {

// In the second after its time, so that it has expired when the row is read.
std::string ExpiryKeyOf(const google::protobuf::Timestamp& time, const std::string& key) {
  return ExpiryKey(time.seconds() + 1, key);
}

class RowBatch {
 public:
  explicit RowBatch(const RowReader& stored) : stored_(stored) {}

  absl::StatusOr<rocksdb::WriteBatch> Build(const Changes& changes) {
    for (const OwnerName& owner : changes.erased) RETURN_IF_ERROR(RemoveOwner(owner));
    for (const Changes::Note& note : changes.notes) RETURN_IF_ERROR(ReplaceNote(note));
    for (const Changes::Session& session : changes.sessions)
      RETURN_IF_ERROR(ReplaceSession(session));
    for (const uint64_t link : EndedLinks(changes)) RETURN_IF_ERROR(RemoveResponses(link));
    for (const v1::StoredResponse& response : changes.responses) {
      for (const auto& [key, value] : RowsOfResponse(response)) Put(key, value);
    }
    for (const auto& [id, value] : changes.receipts) {
      Put(ReceiptKey(id), value);
      Put(ExpiryKey(absl::ToUnixSeconds(absl::Now() + kReceiptLife), ReceiptKey(id)), "");
    }
    for (const auto& [tenant, text] : changes.contexts)
      Put(EncodingContextKey(tenant), EncodeContext(text));
    for (const LoggedErasure& erasure : changes.erasures)
      Put(ErasureKey(erasure.id), erasure.owner_hash);
    if (changes.history) Put(kHistoryKey, *changes.history);
    return Finish();
  }

  absl::StatusOr<rocksdb::WriteBatch> Reindex(std::span<const Changes::Note> notes) {
    for (const Changes::Note& note : notes) {
      if (!note.after || !HasNewTerms(note.after->text())) continue;
      RETURN_IF_ERROR(RemoveFromIndex(note.name()));
      AddToIndex(note.name(), note.after->text());
    }
    return Finish();
  }

 private:
  absl::StatusOr<rocksdb::WriteBatch> Finish() {
    for (const auto& [key, change] : totals_) RETURN_IF_ERROR(AddToTotals(key, change));
    RETURN_IF_ERROR(status_);
    return std::move(rows_);
  }

  static std::map<std::string, std::string> RowsOfResponse(const v1::StoredResponse& response) {
    std::map<std::string, std::string> rows;
    const auto add = [&](const std::string& key, std::string value) {
      rows[key] = std::move(value);
      rows[ExpiryKeyOf(response.expire_time(), key)];
    };
    add(ResponseKey(response.id()), EncodeResponse(response));
    for (const uint64_t link : LinksOf(response)) add(LinkKey(link, response.id()), "");
    return rows;
  }

  absl::Status RemoveResponses(uint64_t link) {
    return stored_.Scan(
        LinkKey(link, ""), "", [&](std::string_view id, std::string_view) -> absl::StatusOr<bool> {
          ASSIGN_OR_RETURN(const auto value, stored_.Get(ResponseKey(std::string(id))));
          if (!value || !removed_responses_.emplace(id).second) return true;
          ASSIGN_OR_RETURN(const v1::StoredResponse response, DecodeResponse(*value));
          for (const auto& [key, row] : RowsOfResponse(response)) Delete(key);
          return true;
        });
  }

  void Put(const std::string& key, const std::string& value) {
    status_.Update(FromRocks(rows_.Put(key, value)));
  }
  void Delete(const std::string& key) { status_.Update(FromRocks(rows_.Delete(key))); }

  void Count(const std::string& prefix, const NoteName& note, int64_t notes, int64_t size) {
    Totals& change = totals_[prefix + static_cast<char>(StripeOf(note.key()))];
    change.notes += notes;
    change.size += size;
  }

  absl::Status AddToTotals(const std::string& key, Totals totals) {
    ASSIGN_OR_RETURN(const auto stored, stored_.Get(key));
    ByteReader before(stored ? *stored : std::string_view());
    totals.notes += before.Integer<int64_t>();
    std::string after;
    AppendInteger(after, totals.notes);
    AppendInteger(after, before.Integer<int64_t>() + totals.size);
    totals.notes <= 0 ? Delete(key) : Put(key, after);
    return absl::OkStatus();
  }

  absl::Status ReplaceNote(const Changes::Note& change) {
    const auto& [tenant, before, after] = change;
    const NoteName name = change.name();
    const std::string key = name.key();
    after ? Put(key, EncodeNote(*after)) : Delete(key);
    if (!before || !after || before->text() != after->text()) {
      if (before) RETURN_IF_ERROR(RemoveFromIndex(name));
      if (after) AddToIndex(name, after->text());
    }
    if (before && before->has_expire_time()) Delete(ExpiryKeyOf(before->expire_time(), key));
    if (after && after->has_expire_time()) Put(ExpiryKeyOf(after->expire_time(), key), "");
    for (const v1::Owner& owner : {name.owner, v1::Owner()}) {
      Count(UsagePrefix(tenant, owner), name, (after ? 1 : 0) - (before ? 1 : 0),
            BytesOf(after) - BytesOf(before));
    }
    return absl::OkStatus();
  }

  // The stored list, and not the old text, says what to delete: a newer Unicode table or stemmer
  // may split that text in another way.
  absl::Status RemoveFromIndex(const NoteName& name) {
    const IndexKeys keys(OwnerPrefix(name.tenant, name.owner));
    ASSIGN_OR_RETURN(const auto list, stored_.Get(keys.TermList(name.id)));
    if (!list) return absl::OkStatus();
    ByteReader reader(*list);
    Count(keys.TotalsPrefix(), name, -1, -int64_t{reader.Integer<uint32_t>()});
    while (!reader.rest().empty()) Delete(keys.Posting(reader.Integer<uint64_t>(), name.id));
    Delete(keys.TermList(name.id));
    return absl::OkStatus();
  }

  void AddToIndex(const NoteName& name, const std::string& text) {
    const std::string owner = OwnerPrefix(name.tenant, name.owner);
    const IndexKeys keys(owner);
    const std::map<uint64_t, uint32_t> counts = CountTerms(owner, text);
    uint32_t words = 0;
    for (const auto& [term, count] : counts) words += count;
    Count(keys.TotalsPrefix(), name, 1, words);
    std::string list;
    AppendInteger(list, words);
    for (const auto& [term, count] : counts) {
      AppendInteger(list, term);
      std::string posting;
      AppendInteger(posting, count);
      AppendInteger(posting, words);
      Put(keys.Posting(term, name.id), posting);
    }
    Put(keys.TermList(name.id), list);
  }

  absl::Status RemoveOwner(const OwnerName& erased) {
    const auto remove = [&](std::string_view id, std::string_view value) -> absl::StatusOr<bool> {
      ASSIGN_OR_RETURN(const std::optional<v1::Memory> note, DecodeNote(value, erased.owner, id));
      const NoteName name{erased.tenant, erased.owner, note->id()};
      if (note->has_expire_time()) Delete(ExpiryKeyOf(note->expire_time(), name.key()));
      Count(UsagePrefix(erased.tenant, {}), name, -1, -BytesOf(note));
      return true;
    };
    RETURN_IF_ERROR(stored_.Scan(NoteKey(erased.prefix(), ""), "", remove));
    for (const std::string& prefix : PrefixesOf(erased)) {
      RETURN_IF_ERROR(FromRocks(rows_.DeleteRange(prefix, PrefixEnd(prefix))));
    }
    return absl::OkStatus();
  }

  absl::Status ReplaceSession(const Changes::Session& change) {
    const auto& [name, after] = change;
    const std::string key = SessionRecordKey(OwnerPrefix(name.tenant, name.owner), name.id);
    ASSIGN_OR_RETURN(const auto stored, stored_.Get(key));
    if (stored) {
      ASSIGN_OR_RETURN(const v1::SessionRecord before, DecodeSession(*stored));
      Delete(ExpiryKeyOf(before.session().expire_time(), key));
      Delete(key);
    }
    if (after) {
      Put(key, EncodeSession(*after));
      Put(ExpiryKeyOf(after->session().expire_time(), key), "");
    }
    return absl::OkStatus();
  }

  const RowReader& stored_;
  rocksdb::WriteBatch rows_;
  absl::Status status_;                   // of adding to them
  std::map<std::string, Totals> totals_;  // the changes, by key
  std::set<std::string> removed_responses_;
};

}  // namespace

absl::StatusOr<rocksdb::WriteBatch> RowsOf(const Changes& changes, const RowReader& stored) {
  return RowBatch(stored).Build(changes);
}

absl::StatusOr<rocksdb::WriteBatch> NewIndexRowsOf(std::span<const Changes::Note> notes,
                                                   const RowReader& stored) {
  return RowBatch(stored).Reindex(notes);
}

std::vector<std::string> PrefixesOf(const OwnerName& name) {
  return {NoteKey(name.prefix(), ""), IndexKeys(name.prefix()).prefix(),
          UsagePrefix(name.tenant, name.owner)};
}

absl::StatusOr<Totals> SumTotals(const RowReader& stored, const std::string& prefix) {
  Totals totals;
  RETURN_IF_ERROR(stored.Scan(prefix, "", [&](std::string_view, std::string_view value) {
    ByteReader stripe(value);
    totals.notes += stripe.Integer<int64_t>();
    totals.size += stripe.Integer<int64_t>();
    return true;
  }));
  return totals;
}

}  // namespace memshift
