#include "cli/import/importer.h"

#include <set>

#include "absl/strings/escaping.h"
#include "base/sha256.h"
#include "base/status.h"
#include "cli/import/seen_rows.h"
#include "proto/limits.h"
#include "services/memory_store/notes/validation.h"
#include "services/memory_store/records/note_format.h"

namespace memshift {
namespace {

constexpr size_t kBatchBytes = 2 << 20;

class Importer {
 public:
  Importer(const MemoryClient& client, const ImportOptions& options, SeenRows seen,
           ImportReport& report)
      : client_(client), options_(options), seen_(std::move(seen)), report_(report) {
    batch_.set_skip_encoding(!options.encode);
  }

  absl::Status Add(const RowPlace& place, const absl::StatusOr<Fields>& fields) {
    RETURN_IF_ERROR(options_.interrupt());
    absl::StatusOr<NoteRow> row = fields.ok() ? Read(*fields) : fields.status();
    if (!row.ok()) return Refuse(place, Message(row.status()));
    if (HasExpired(row->note)) {
      ++report_.expired;
      return absl::OkStatus();
    }
    if (const absl::Status valid = PrepareNote(row->note); !valid.ok())
      return Refuse(place, Message(valid));
    for (v1::Memory& branch : row->branches) {
      if (const absl::Status valid = PrepareNote(branch); !valid.ok())
        return Refuse(place, Message(valid));
    }
    ASSIGN_OR_RETURN(const auto earlier, seen_.Add(row->note, place));
    if (earlier) return Refuse(place, earlier->ToString() + " has the same id");
    if (options_.dry_run) {
      ++report_.valid;
      return absl::OkStatus();
    }
    if (places_.size() + row->branches.size() >= kMaxBatchNotes || batch_bytes_ >= kBatchBytes) {
      RETURN_IF_ERROR(Flush());
    }
    for (v1::Memory& branch : row->branches) {
      if (branches_.insert(branch.SerializeAsString()).second) Queue(std::move(branch), {});
    }
    Queue(std::move(row->note), place);
    return absl::OkStatus();
  }

  absl::Status Flush() {
    if (places_.empty()) return absl::OkStatus();
    const std::vector<RowPlace> places = std::exchange(places_, {});
    const auto sent = client_.BatchPut(batch_);
    batch_.clear_memories();
    branches_.clear();
    batch_bytes_ = 0;
    RETURN_IF_ERROR(Annotate(sent.status(), "stopped before " + places.back().ToString()));
    if (sent->results_size() != places.size())
      return Internal("the server did not answer for every note");
    for (size_t i = 0; i < places.size(); ++i) {
      const v1::BatchPutMemoriesResponse::Result& result = sent->results(i);
      if (places[i].line == 0) continue;
      report_.created += result.outcome() == v1::PUT_OUTCOME_CREATED;
      report_.updated += result.outcome() == v1::PUT_OUTCOME_UPDATED;
      report_.unchanged += result.outcome() == v1::PUT_OUTCOME_UNCHANGED;
      if (result.error_code() != 0) RETURN_IF_ERROR(Refuse(places[i], result.error_message()));
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<NoteRow> Read(const Fields& fields) {
    ASSIGN_OR_RETURN(NoteRow row, ReadNoteRow(fields, options_.conventions));
    if (row.lacks_zone && !std::exchange(remarked_on_zone_, true)) {
      options_.on_remark(fmt::format("times with no zone are read in {}, as --time-zone says",
                                     options_.conventions.times.zone.name()));
    }
    v1::Memory& note = row.note;
    if (!note.has_owner()) *note.mutable_owner() = options_.owner;
    if (note.owner().kind_case() == v1::Owner::KIND_NOT_SET) {
      return InvalidArgument("the row names no owner; pass {}", row.branches.empty()
                                                                    ? "--user or --space"
                                                                    : "--user-segment or --user");
    }
    if (note.id().empty()) {
      note.set_id(absl::BytesToHexString(
          FieldHasher().Add(note.text()).Add(note.metadata()).Finish().substr(0, 16)));
    }
    return row;
  }

  // A note that is no row of the file has no place.
  void Queue(v1::Memory note, const RowPlace& place) {
    places_.push_back(place);
    batch_bytes_ += note.ByteSizeLong();
    *batch_.add_memories() = std::move(note);
  }

  absl::Status Refuse(const RowPlace& place, const std::string& reason) {
    ++report_.refused;
    options_.on_bad_row(place, reason);
    return absl::OkStatus();
  }

  const MemoryClient& client_;
  const ImportOptions& options_;
  SeenRows seen_;
  ImportReport& report_;
  bool remarked_on_zone_ = false;
  v1::BatchPutMemoriesRequest batch_;
  std::vector<RowPlace> places_;    // of its notes
  std::set<std::string> branches_;  // in it
  size_t batch_bytes_ = 0;
};

}  // namespace

absl::Status ImportNotes(const ImportSource& source, const MemoryClient& client,
                         const ImportOptions& options, ImportReport& report) {
  ASSIGN_OR_RETURN(SeenRows seen, SeenRows::Create());
  Importer importer(client, options, std::move(seen), report);
  absl::Status status =
      ReadSource(source, {std::bind_front(&Importer::Add, &importer), options.on_remark});
  status.Update(importer.Flush());
  return status;
}

}  // namespace memshift
