#include "services/memory_store/store_server.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <optional>

#include "absl/time/clock.h"
#include "base/status.h"
#include "services/memory_store/backup_service.h"
#include "services/memory_store/chunk_service.h"
#include "services/memory_store/data_folder.h"
#include "services/memory_store/keys.h"
#include "services/memory_store/memory_service.h"

namespace memshift {

struct StoreServer::Parts {
  Parts(DataFolder data, size_t log_events) : folder(std::move(data)), changes(log_events) {}

  // The chunks go first, so that a watcher that hears of an edit cannot read the old ones.
  void OnChange(v1::NoteEvent event) {
    chunks->DropLinked(NoteKey(OwnerPrefix(event.tenant(), event.owner()), event.id()));
    event.set_encode(event.encode() && chunks->HasRoom());
    changes.Append(std::move(event));
  }

  ~Parts() { stopping = true; }

  void DeleteExpired() {
    const absl::Status status = notes->DeleteExpired(
        absl::Now(), [this] { return stopping ? Cancelled("stopping") : absl::OkStatus(); });
    if (!status.ok() && expiry.ok() && !stopping) {
      spdlog::warn("cannot delete expired notes: {}", Message(status));
    }
    expiry = status;
  }

  DataFolder folder;
  ChangeLog changes;
  std::unique_ptr<NoteStore> notes;
  std::unique_ptr<ChunkStore> chunks;
  std::unique_ptr<SessionPages> pages;
  std::optional<Watchers> watchers;
  std::optional<Upkeep> upkeep;
  std::optional<StoreMetrics> metrics;
  std::optional<BackupService> backup_service;
  std::optional<MemoryService> memory_service;
  std::optional<ChunkService> chunk_service;
  std::atomic<bool> stopping = false;
  absl::Status expiry;  // of the last sweep
  std::optional<Ticker> sweeper;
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
  const NoteStore::Options notes{.path = parts->folder.notes(),
                                 .compress = options.compression != "none",
                                 .on_change = std::bind_front(&Parts::OnChange, parts.get())};
  ASSIGN_OR_RETURN(parts->notes, NoteStore::Open(notes));
  ASSIGN_OR_RETURN(const auto erasures, ReadErasureLog(parts->folder.erasures()));
  RETURN_IF_ERROR(parts->notes->Replay(erasures).status());
  const ChunkFiles::Options chunks{.path = parts->folder.chunks(),
                                   .budget = options.kv_disk_budget};
  ASSIGN_OR_RETURN(parts->chunks, ChunkStore::Open(chunks, parts->notes.get()));
  const ChunkFiles::Options pages{.path = parts->folder.pages(),
                                  .budget = options.recall_disk_budget};
  ASSIGN_OR_RETURN(parts->pages, SessionPages::Open(pages, options.session_ttl));
  parts->metrics.emplace(metrics, *parts->chunks, parts->pages->chunks(), gate);
  parts->watchers.emplace(parts->changes, options.watch_lease, !parts->folder.is_new());
  parts->upkeep.emplace(parts->folder, *parts->notes, *parts->chunks, *parts->pages,
                        *parts->watchers);
  parts->backup_service.emplace(*parts->upkeep, *parts->metrics);
  parts->memory_service.emplace(*parts->notes, *parts->upkeep, *parts->metrics);
  parts->chunk_service.emplace(*parts->chunks, *parts->pages, parts->changes, *parts->watchers,
                               *parts->metrics);
  parts->sweeper.emplace(absl::Seconds(1), std::bind_front(&Parts::DeleteExpired, parts.get()));
  return std::unique_ptr<StoreServer>(new StoreServer(std::move(parts)));
}

StoreServer::StoreServer(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

StoreServer::~StoreServer() = default;

std::vector<grpc::Service*> StoreServer::services() {
  return {&*parts_->memory_service, &*parts_->chunk_service, &*parts_->backup_service};
}

void StoreServer::RefreshMetrics() { parts_->metrics->RecordUsage(); }

void StoreServer::EndWatches() { parts_->chunk_service->EndWatches(); }

}  // namespace memshift
