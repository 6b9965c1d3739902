#include "services/memory_store/totals.h"

#include "services/memory_store/bytes.h"

namespace memshift {

absl::Status AddToTotals(const RowReader& rows, const std::string& key, int64_t notes, int64_t size,
                         rocksdb::WriteBatch& batch) {
  ASSIGN_OR_RETURN(const auto stored, rows.Get(key));
  ByteReader before(stored ? *stored : std::string_view());
  notes += before.Integer<int64_t>();
  std::string after;
  AppendInteger(after, notes);
  AppendInteger(after, before.Integer<int64_t>() + size);
  return FromRocks(notes <= 0 ? batch.Delete(key) : batch.Put(key, after));
}

absl::StatusOr<Totals> SumTotals(const RowReader& rows, const std::string& prefix) {
  Totals totals;
  RETURN_IF_ERROR(rows.Scan(prefix, "", [&](std::string_view, std::string_view value) {
    ByteReader stripe(value);
    totals.notes += stripe.Integer<int64_t>();
    totals.size += stripe.Integer<int64_t>();
    return true;
  }));
  return totals;
}

}  // namespace memshift
