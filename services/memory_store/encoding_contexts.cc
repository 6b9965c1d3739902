// NoteStore's one setting for each tenant.
#include "proto/limits.h"
#include "services/memory_store/bytes.h"
#include "services/memory_store/note_batch.h"
#include "services/memory_store/note_store.h"

namespace memshift {
namespace {

constexpr uint8_t kContextVersion = 1;

}  // namespace

absl::Status NoteStore::SetEncodingContext(const std::string& tenant, const std::string& text) {
  if (text.size() > kMaxEncodingContextBytes) {
    return InvalidArgument("the context has {} bytes; the limit is {}", text.size(),
                           kMaxEncodingContextBytes);
  }
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin({}));
  NoteBatch batch(*transaction);
  RETURN_IF_ERROR(FromRocks(
      batch.rows().Put(EncodingContextKey(tenant), std::string(1, kContextVersion) + text)));
  v1::NoteEvent event;
  event.set_kind(v1::NoteEvent::KIND_CONTEXT_SET);
  event.set_tenant(tenant);
  return batch.Write({event});
}

absl::StatusOr<std::string> NoteStore::EncodingContext(const std::string& tenant) const {
  ASSIGN_OR_RETURN(const auto value, records_.Get(EncodingContextKey(tenant)));
  if (!value) return std::string();
  ByteReader reader(*value);
  RETURN_IF_ERROR(CheckVersion("a stored context", reader.Integer<uint8_t>(), kContextVersion));
  return std::string(reader.rest());
}

}  // namespace memshift
