#include "services/memory_store/records/records.h"

namespace memshift {

absl::StatusOr<std::optional<v1::Memory>> RecordReader::ReadNote(const NoteName& name) const {
  std::optional<v1::Memory> found;
  RETURN_IF_ERROR(ReadNotes({&name, 1}, [&](size_t, v1::Memory note) {
    found = std::move(note);
    return absl::OkStatus();
  }));
  return found;
}

std::vector<uint64_t> EndedLinks(const Changes& changes) {
  std::vector<uint64_t> links = changes.ended_links;
  for (const Changes::Note& note : changes.notes) {
    if (!note.after) links.push_back(LinkTo(note.name().key()));
  }
  return links;
}

Stripes StripesOf(const std::vector<std::string>& keys) {
  Stripes stripes;
  for (const std::string& key : keys) stripes.set(StripeOf(key));
  return stripes;
}

absl::Status ExportBatch::Grew(size_t bytes) {
  constexpr size_t kBatchBytes = 1 << 20;
  return (bytes_ += bytes) < kBatchBytes ? absl::OkStatus() : Flush();
}

absl::Status ExportBatch::Flush() {
  bytes_ = 0;
  return take_(std::exchange<Changes>(*this, {}));
}

}  // namespace memshift
