#include "services/memory_store/store_server.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <optional>

#include "absl/time/clock.h"
#include "base/status.h"
#include "services/common/store_services.h"
#include "services/memory_store/api/backup_service.h"
#include "services/memory_store/api/local_store.h"
#include "services/memory_store/files/data_folder.h"
#include "services/memory_store/records/embedded/embedded_records.h"
#include "services/memory_store/records/keys.h"
#include "services/memory_store/records/postgres/schema.h"
#include "services/memory_store/records/postgres/shared_records.h"

namespace memshift {

namespace {

bool EndsText(const v1::NoteEvent& event) {
  return event.kind() == v1::NoteEvent::KIND_EDITED || event.kind() == v1::NoteEvent::KIND_DELETED;
}

}  // namespace

struct StoreServer::Parts {
  Parts(DataFolder data, size_t log_events) : folder(std::move(data)), changes(log_events) {}

  ~Parts() {
    stopping = true;
    sweeper.reset();
    scrubber.reset();
    if (watchers) watchers->Close();
    membership.reset();
  }

  absl::Status OpenRecords(const StoreOptions& options) {
    ASSIGN_OR_RETURN(*identity.mutable_store(), folder.StoreId());
    if (options.records.empty()) {
      RETURN_IF_ERROR(folder.BindTo(""));
      identity.set_records(identity.store());
      const auto on_change = [this](v1::NoteEvent event) {
        OnOwnChange(event);
        Announce(std::move(event));
      };
      ASSIGN_OR_RETURN(records, OpenEmbeddedRecords({.path = folder.notes(),
                                                     .compress = options.compression != "none",
                                                     .on_change = on_change}));
      return absl::OkStatus();
    }
    if (folder.has_notes()) {
      return FailedPrecondition("'{}' has notes of its own: move them with `memshift migrate`",
                                options.data);
    }
    ASSIGN_OR_RETURN(const uint64_t id, postgres::PrepareTables(pool.emplace(
                                            options.records, options.record_connections)));
    identity.set_records(std::to_string(id));
    RETURN_IF_ERROR(folder.BindTo(identity.records()));
    records = postgres::SharedRecords(*pool, std::bind_front(&Parts::OnOwnChange, this));
    const auto on_gap = [this, id](uint64_t position) {
      changes.Restart(id, position);
      responses->OnEvent(nullptr);
      pages->DropAll();  // Any of them may quote a note that went meanwhile.
      RETURN_IF_ERROR(maintenance->CatchUp(until_stop));
      for (const std::string& note : chunks->HotNotes(SIZE_MAX)) chunks->DropOutdated(note);
      return absl::OkStatus();
    };
    membership = std::make_unique<postgres::Membership>(
        options.records, identity.store(), options.watch_lease,
        postgres::Membership::Handlers{
            std::bind_front(&Parts::OnSharedChange, this), on_gap,
            [this](const auto& erasures) { return maintenance->EraseHere(erasures, until_stop); }});
    return absl::OkStatus();
  }

  // Before it is announced, so that a watcher that hears of an edit cannot read the old chunks.
  void OnOwnChange(const v1::NoteEvent& event) {
    if (!EndsText(event)) return;
    responses->OnEvent(&event);
    chunks->DropLinked(NoteKey(OwnerPrefix(event.tenant(), event.owner()), event.id()));
    DropQuoting(event);
  }

  // Two scrubs, since streams let go of their chunks a moment later.
  void DropQuoting(const v1::NoteEvent& event) {
    chunks->DropQuoting(event);
    kv_scrubs_due = 2;
  }

  // Of any store, and a moment late.
  void OnSharedChange(v1::NoteEvent event) {
    const std::string owner = OwnerPrefix(event.tenant(), event.owner());
    if (EndsText(event)) {
      chunks->DropOutdated(NoteKey(owner, event.id()));
      DropQuoting(event);
    }
    if (event.kind() == v1::NoteEvent::KIND_ERASED) chunks->DropOwners({OwnerHash(owner)});
    Announce(std::move(event));
  }

  void Announce(v1::NoteEvent event) {
    responses->OnEvent(&event);
    event.set_encode(event.encode() && chunks->HasRoom());
    // Before, so that no watcher resumes from them, and after, for writes that are under way.
    pages->OnEvent(event);
    watchers->Announce(event);
    pages->OnEvent(event);
  }

  absl::Status CheckCurrent() const {
    return membership ? membership->CheckCurrent() : absl::OkStatus();
  }

  void DeleteExpired() {
    responses->DropExpired();
    const absl::Status status = notes->DeleteExpired(absl::Now(), until_stop);
    if (!status.ok() && expiry.ok() && !stopping) {
      spdlog::warn("cannot delete expired notes: {}", Message(status));
    }
    expiry = status;
  }

  // The first comes early, so that a store which restarts often has one at all.
  void Scrub(absl::Duration interval) {
    if (absl::Now() < next_scrub) return;
    next_scrub = absl::Now() + interval;
    const int due = kv_scrubs_due;
    if (due > 0) --kv_scrubs_due;
    absl::Status status = maintenance->Scrub(due > 0, stopping);
    if (!status.ok()) kv_scrubs_due = 2;
    if (!has_logged_history) status.Update(LogHistory());
    if (!status.ok() && !stopping) spdlog::error("cannot scrub: {}", Message(status));
  }

  absl::Status LogHistory() {
    absl::Status status = maintenance->LogHistory();
    has_logged_history = status.ok();
    return status;
  }

  DataFolder folder;
  ChangeLog changes;
  v1::IdentifyResponse identity;
  std::optional<postgres::Pool> pool;
  std::unique_ptr<Records> records;
  std::unique_ptr<postgres::Membership> membership;
  std::unique_ptr<NoteStore> notes;
  std::optional<ResponseRecords> responses;
  std::unique_ptr<ChunkStore> chunks;
  std::unique_ptr<SessionPages> pages;
  std::optional<Watchers> watchers;
  std::optional<Maintenance> maintenance;
  std::optional<StoreMetrics> metrics;
  std::optional<BackupService> backup_service;
  std::optional<LocalStore> api;
  std::optional<StoreServices> services;
  std::atomic<bool> stopping = false;
  const Interrupt until_stop = [this] {
    return stopping ? Cancelled("stopping") : absl::OkStatus();
  };
  absl::Status expiry;                 // of the last sweep
  std::atomic<int> kv_scrubs_due = 1;  // The last run may have left some.
  absl::Time next_scrub = absl::InfinitePast();
  bool has_logged_history = false;
  std::optional<Ticker> sweeper;
  std::optional<Ticker> scrubber;
};

absl::StatusOr<std::unique_ptr<StoreServer>> StoreServer::Open(const StoreOptions& options,
                                                               Gate& gate,
                                                               prometheus::Registry& metrics) {
  if (options.compression != "lz4" && options.compression != "none") {
    return InvalidArgument("no compression '{}': use lz4 or none", options.compression);
  }
  if (std::min(options.kv_disk_budget, options.recall_disk_budget) < 0) {
    return InvalidArgument("a disk budget is negative");
  }
  if (options.watch_lease <= absl::ZeroDuration() || options.watch_log_events == 0) {
    return InvalidArgument("the watch lease and the watch log must be above zero");
  }
  ASSIGN_OR_RETURN(DataFolder folder, DataFolder::Open(options.data));
  auto parts = std::make_unique<Parts>(std::move(folder), options.watch_log_events);
  // Before anything is written, so that a refusal changes nothing.
  RETURN_IF_ERROR(ReadErasureLog(parts->folder.erasures()).status());
  RETURN_IF_ERROR(parts->OpenRecords(options));
  parts->notes = std::make_unique<NoteStore>(*parts->records);
  parts->responses.emplace(*parts->records, absl::Seconds(options.response_ttl));
  const ChunkFiles::Options chunks{.path = parts->folder.chunks(),
                                   .budget = options.kv_disk_budget};
  ASSIGN_OR_RETURN(parts->chunks, ChunkStore::Open(chunks, parts->notes.get()));
  const ChunkFiles::Options pages{.path = parts->folder.pages(),
                                  .budget = options.recall_disk_budget};
  ASSIGN_OR_RETURN(parts->pages, SessionPages::Open(pages, *parts->notes, options.session_ttl));
  parts->metrics.emplace(metrics);
  parts->watchers.emplace(parts->changes, options.watch_lease, !parts->folder.is_new());
  parts->maintenance.emplace(parts->folder, *parts->records, *parts->notes, *parts->chunks,
                             *parts->pages, *parts->watchers, parts->membership.get());
  RETURN_IF_ERROR(parts->membership ? parts->membership->Join()
                                    : parts->maintenance->CatchUp(Uninterrupted));
  // A store with a full disk still starts, and tries again when it scrubs.
  if (absl::Status status = parts->LogHistory(); absl::IsDataLoss(status)) return status;
  parts->api.emplace(LocalStore::Parts{
      *parts->notes, SessionRecords(*parts->records), *parts->responses, *parts->chunks,
      *parts->pages, parts->changes, *parts->watchers, *parts->maintenance, *parts->metrics,
      parts->identity, std::bind_front(&Parts::CheckCurrent, parts.get())});
  parts->services.emplace(gate, *parts->api,
                          std::bind_front(&StoreMetrics::Count, &*parts->metrics));
  parts->backup_service.emplace(gate, *parts->maintenance, *parts->metrics);
  parts->sweeper.emplace(absl::Seconds(1), std::bind_front(&Parts::DeleteExpired, parts.get()));
  const absl::Duration interval = absl::Seconds(options.scrub_interval);
  parts->scrubber.emplace(std::min(interval, absl::Minutes(1)),
                          std::bind_front(&Parts::Scrub, parts.get(), interval));
  return std::unique_ptr<StoreServer>(new StoreServer(std::move(parts)));
}

StoreServer::StoreServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

StoreServer::~StoreServer() = default;

StoreApi& StoreServer::api() { return *parts_->api; }

std::vector<grpc::Service*> StoreServer::services() {
  return {parts_->services->notes(), parts_->services->chunks(), &*parts_->backup_service};
}

absl::Status StoreServer::Readiness() const { return parts_->CheckCurrent(); }

void StoreServer::RefreshMetrics() {
  parts_->metrics->Refresh(*parts_->chunks, parts_->pages->chunks(), Readiness().ok());
}

void StoreServer::EndWatches() {
  parts_->watchers->Close();
  parts_->changes.Close();
  parts_->services->EndWatches();
}

}  // namespace memshift
