#include "services/memory_store/chunks/session_pages.h"

#include <filesystem>

#include "absl/time/clock.h"
#include "base/status.h"
#include "proto/limits.h"
#include "services/memory_store/notes/validation.h"
#include "services/memory_store/records/keys.h"

namespace memshift {
namespace {

absl::Status CheckPageName(const v1::ChunkName& page) {
  if (page.session().empty() || page.session().size() > kMaxNameBytes) {
    return InvalidArgument("a page's session has 1 to {} bytes", kMaxNameBytes);
  }
  return page.owner().kind_case() == v1::Owner::KIND_NOT_SET ? absl::OkStatus()
                                                             : CheckOwner(page.owner());
}

}  // namespace

absl::StatusOr<std::unique_ptr<SessionPages>> SessionPages::Open(const ChunkFiles::Options& options,
                                                                 absl::Duration ttl) {
  std::error_code error;
  std::filesystem::remove_all(options.path, error);
  if (error) return FailedPrecondition("cannot empty '{}': {}", options.path, error.message());
  ASSIGN_OR_RETURN(auto chunks, ChunkStore::Open(options, nullptr));
  return std::unique_ptr<SessionPages>(new SessionPages(std::move(chunks), ttl));
}

absl::StatusOr<ChunkStore*> SessionPages::Use(const std::string& tenant,
                                              const v1::ChunkName& page) {
  RETURN_IF_ERROR(CheckPageName(page));
  const MutexLock lock(mutex_);
  expiries_[SessionKey(tenant, page)] = absl::Now() + ttl_;
  return chunks_.get();
}

absl::Status SessionPages::Drop(const std::string& tenant, const v1::DropPagesRequest& request) {
  if (request.pages_size() > kMaxChunksPerRead) {
    return InvalidArgument("{} pages are past the limit of {}", request.pages_size(),
                           kMaxChunksPerRead);
  }
  for (const v1::ChunkName& page : request.pages()) {
    RETURN_IF_ERROR(CheckPageName(page));
    if (page.digest().empty()) {
      chunks_->DropLinked(SessionKey(tenant, page));
    } else {
      RETURN_IF_ERROR(chunks_->Drop(tenant, page));
    }
  }
  return absl::OkStatus();
}

absl::Status SessionPages::Erase(const std::set<std::string>& owners, const Interrupt& interrupt) {
  {
    const MutexLock lock(mutex_);
    std::erase_if(expiries_,
                  [&](const auto& entry) { return owners.contains(OwnerHashIn(entry.first)); });
  }
  return chunks_->Erase(owners, interrupt);
}

void SessionPages::DropExpired() {
  const absl::Time now = absl::Now();
  const MutexLock lock(mutex_);
  std::erase_if(expiries_, [&](const auto& entry) {
    if (entry.second <= now) chunks_->DropLinked(entry.first);
    return entry.second <= now;
  });
}

}  // namespace memshift
