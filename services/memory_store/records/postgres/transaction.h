#pragma once

#include "services/memory_store/records/postgres/pool.h"
#include "services/memory_store/records/records.h"

namespace memshift::postgres {

// The records through one connection, whose transaction the caller has begun if it needs one.
class SqlTransaction : public Transaction {
 public:
  explicit SqlTransaction(Connection& connection) : connection_(connection) {}

  absl::Status ReadNotes(std::span<const NoteName> names,
                         absl::FunctionRef<absl::Status(size_t, v1::Memory)> take) const override;
  absl::Status ListNotes(const NoteName& first, Visitor<v1::Memory> visit) const override;
  absl::Status ListSessions(const NoteName& first, Visitor<v1::SessionRecord> visit) const override;
  absl::StatusOr<std::vector<OwnerName>> Owners() const override;
  absl::StatusOr<std::vector<OwnerName>> Spaces(const std::string& tenant) const override;
  absl::StatusOr<Totals> Usage(const OwnerName& owner) const override {
    return Sum("bytes", owner);
  }
  absl::StatusOr<Totals> Indexed(const OwnerName& owner) const override {
    return Sum("words", owner);
  }
  absl::Status ListPostings(const OwnerName& owner, uint64_t term,
                            Visitor<Posting> visit) const override;
  absl::StatusOr<std::optional<std::string>> Receipt(const std::string& id) const override;
  absl::StatusOr<std::optional<v1::StoredResponse>> Response(const std::string& id) const override;
  absl::StatusOr<std::string> EncodingContext(const std::string& tenant) const override;
  absl::StatusOr<std::vector<LoggedErasure>> Erasures() const override;
  absl::StatusOr<std::string> History() const override;
  absl::Status Export(TakeChanges take) const override;

  absl::Status Commit(const Changes& changes) override;

 private:
  absl::StatusOr<Totals> Sum(const char* column, const OwnerName& name) const;
  absl::StatusOr<std::vector<OwnerName>> OwnersOf(const std::string& sql,
                                                  const std::vector<std::string>& parameters) const;

  Connection& connection_;
};

// Writes all that `source` exports into tables that have no records, and checks that they then read
// the same. Tables that have records are only checked. Call within a transaction.
absl::Status CopyInto(Connection& connection,
                      absl::FunctionRef<absl::Status(RecordReader::TakeChanges)> source);

}  // namespace memshift::postgres
