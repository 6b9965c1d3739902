#include "services/memory_store/notes/receipt.h"

#include "absl/strings/escaping.h"
#include "services/memory_store/records/bytes.h"
#include "services/memory_store/records/keys.h"

namespace memshift {
namespace {

constexpr uint8_t kReceiptVersion = 1;

}  // namespace

Receipt::Receipt(const std::string& tenant, const std::string& request_id, FieldHasher& request)
    : id_(FieldHasher().Add(tenant).Add(request_id).Finish().substr(0, 16)),
      digest_(request.Add(request_id).Finish().substr(0, 16)) {}

std::string Receipt::NewId(size_t index) const {
  return absl::BytesToHexString(
      FieldHasher().Add(digest_).Add(std::to_string(index)).Finish().substr(0, 16));
}

absl::StatusOr<bool> Receipt::Replay(const RecordReader& records,
                                     std::span<PutResult> results) const {
  ASSIGN_OR_RETURN(const auto value, records.Receipt(id_));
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

void Receipt::Record(std::span<const PutResult> results, Changes& changes) const {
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
  changes.receipts[id_] = value;
}

}  // namespace memshift
