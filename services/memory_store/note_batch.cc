#include "services/memory_store/note_batch.h"

#include "base/status.h"
#include "services/memory_store/note_format.h"
#include "services/memory_store/totals.h"

namespace memshift {
namespace {

int64_t BytesOf(const v1::Memory* note) {
  return note == nullptr ? 0 : note->text().size() + note->metadata().size();
}

// In the second after its time, so that the note has expired when the row is read.
std::string ExpiryKeyOf(const v1::Memory& note, const std::string& key) {
  return ExpiryKey(note.expire_time().seconds() + 1, key);
}

}  // namespace

absl::Status NoteBatch::Replace(const std::string& tenant, const v1::Memory* before,
                                const v1::Memory* after) {
  const v1::Memory& either = after != nullptr ? *after : *before;
  const std::string prefix = OwnerPrefix(tenant, either.owner());
  const std::string key = NoteKey(prefix, either.id());
  transaction_.outdates_a_note |= before != nullptr;
  RETURN_IF_ERROR(FromRocks(after ? batch_.Put(key, EncodeNote(*after)) : batch_.Delete(key)));
  if (!before || !after || before->text() != after->text()) {
    if (before) RETURN_IF_ERROR(index_.Remove(prefix, either.id()));
    if (after) RETURN_IF_ERROR(index_.Add(prefix, either.id(), after->text()));
  }
  if (before && before->has_expire_time()) {
    RETURN_IF_ERROR(FromRocks(batch_.Delete(ExpiryKeyOf(*before, key))));
  }
  if (after && after->has_expire_time()) {
    RETURN_IF_ERROR(FromRocks(batch_.Put(ExpiryKeyOf(*after, key), "")));
  }
  growth_ += BytesOf(after) - BytesOf(before);
  for (const v1::Owner& owner : {either.owner(), v1::Owner()}) {
    Usage& usage = usage_[UsagePrefix(tenant, owner) + static_cast<char>(StripeOf(key))];
    usage.notes += (after ? 1 : 0) - (before ? 1 : 0);
    usage.bytes += BytesOf(after) - BytesOf(before);
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> NoteBatch::RemoveOwner(const std::string& tenant, const v1::Owner& owner) {
  const std::string notes = NoteKey(OwnerPrefix(tenant, owner), "");
  int64_t count = 0;
  const auto remove = [&](std::string_view id, std::string_view value) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(const v1::Memory note, DecodeNote(value, owner, id));
    const std::string key = notes + note.id();
    if (note.has_expire_time()) RETURN_IF_ERROR(FromRocks(batch_.Delete(ExpiryKeyOf(note, key))));
    Usage& usage = usage_[UsagePrefix(tenant, {}) + static_cast<char>(StripeOf(key))];
    usage.notes -= 1;
    usage.bytes -= BytesOf(&note);
    ++count;
    return true;
  };
  RETURN_IF_ERROR(transaction_.Scan(notes, "", remove));
  for (const std::string& prefix : PrefixesOf(tenant, owner)) {
    RETURN_IF_ERROR(FromRocks(batch_.DeleteRange(prefix, PrefixEnd(prefix))));
  }
  return count;
}

std::vector<std::string> PrefixesOf(const std::string& tenant, const v1::Owner& owner) {
  const std::string prefix = OwnerPrefix(tenant, owner);
  return {NoteKey(prefix, ""), IndexKeys(prefix).prefix(), UsagePrefix(tenant, owner)};
}

Stripes StripesOf(const std::vector<std::string>& keys) {
  Stripes stripes;
  for (const std::string& key : keys) stripes.set(StripeOf(key));
  return stripes;
}

absl::Status NoteBatch::Write(std::vector<v1::NoteEvent> events) {
  RETURN_IF_ERROR(index_.Finish());
  RETURN_IF_ERROR(transaction_.Expect(KeysOf(usage_)));
  for (const auto& [key, change] : usage_) {
    RETURN_IF_ERROR(AddToTotals(transaction_, key, change.notes, change.bytes, batch_));
  }
  return transaction_.Commit(batch_, std::move(events));
}

absl::StatusOr<v1::GetUsageResponse> ReadUsage(const RowReader& rows, const std::string& tenant,
                                               const v1::Owner& owner) {
  ASSIGN_OR_RETURN(const Totals totals, SumTotals(rows, UsagePrefix(tenant, owner)));
  v1::GetUsageResponse usage;
  usage.set_notes(totals.notes);
  usage.set_bytes(totals.size);
  return usage;
}

}  // namespace memshift
