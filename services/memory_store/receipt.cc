#include "services/memory_store/receipt.h"

#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "services/memory_store/bytes.h"
#include "services/memory_store/keys.h"

namespace memshift {
namespace {

constexpr uint8_t kReceiptVersion = 1;
constexpr absl::Duration kReceiptLife = absl::Hours(24);

}  // namespace

Receipt::Receipt(const std::string& tenant, const std::string& request_id, FieldHasher& request)
    : key_(ReceiptKey(tenant, request_id)),
      digest_(request.Add(request_id).Finish().substr(0, 16)) {}

std::string Receipt::NewId(size_t index) const {
  return absl::BytesToHexString(
      FieldHasher().Add(digest_).Add(std::to_string(index)).Finish().substr(0, 16));
}

absl::StatusOr<bool> Receipt::Replay(const RowReader& rows, std::span<PutResult> results) const {
  ASSIGN_OR_RETURN(const auto value, rows.Get(key_));
  if (!value) return false;
  ByteReader reader(*value);
  RETURN_IF_ERROR(CheckVersion("a stored receipt", reader.Integer<uint8_t>(), kReceiptVersion));
  if (reader.Sized() != digest_) return InvalidArgument("another request has had this request id");
  for (PutResult& result : results) {
    const std::string then(reader.Sized());
    if (!reader.ok() || (result.ok() && !result->MergeFromString(then))) {
      return DataLoss("a stored receipt is damaged");
    }
  }
  return true;
}

absl::Status Receipt::Record(std::span<const PutResult> results, rocksdb::WriteBatch& batch) const {
  std::string value(1, kReceiptVersion);
  AppendSized(value, digest_);
  for (const PutResult& result : results) {
    v1::PutMemoryResponse kept;
    if (result.ok()) {
      kept.set_outcome(result->outcome());
      v1::Memory& note = *kept.mutable_memory();

      *note.mutable_create_time() = result->memory().create_time();
      *note.mutable_update_time() = result->memory().update_time();
    }
    AppendSized(value, kept.SerializeAsString());
  }
  RETURN_IF_ERROR(FromRocks(batch.Put(key_, value)));
  return FromRocks(batch.Put(ExpiryKey(absl::ToUnixSeconds(absl::Now() + kReceiptLife), key_), ""));
}

}  // namespace memshift
