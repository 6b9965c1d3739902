#include "services/memory_store/chunks/session_pages.h"

#include <fstream>

#include "absl/time/clock.h"
#include "base/status.h"
#include "proto/limits.h"
#include "services/common/word_print.h"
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

bool ConcernsPage(const v1::NoteEvent& event, const std::string& tenant,
                  const v1::ChunkHeader& page) {
  if (event.tenant() != tenant) return false;
  const auto is_events = [&](const v1::Owner& owner) {
    return OwnerPrefix(tenant, owner) == OwnerPrefix(tenant, event.owner());
  };
  const bool is_own = is_events(page.name().owner());
  const bool may_know = is_own || event.owner().has_space();
  switch (event.kind()) {
    case v1::NoteEvent::KIND_SESSION_DROPPED:
      return is_own && event.id() == page.name().session();
    case v1::NoteEvent::KIND_ERASED:
      return may_know;
    case v1::NoteEvent::KIND_EDITED:
    case v1::NoteEvent::KIND_DELETED:
      return (may_know && !page.words().empty() && MayQuote(page.words(), event.words())) ||
             std::ranges::any_of(page.attended(), [&](const v1::NoteLink& note) {
               return is_events(note.owner()) && note.id() == event.id();
             });
    default:
      return false;
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<SessionPages>> SessionPages::Open(const ChunkFiles::Options& options,
                                                                 const NoteStore& notes,
                                                                 absl::Duration ttl) {
  const auto mark = std::filesystem::path(options.path) / "STOPPED";
  std::error_code error;
  if (!std::filesystem::remove(mark, error)) std::filesystem::remove_all(options.path, error);
  if (error) return FailedPrecondition("cannot empty '{}': {}", options.path, error.message());
  ASSIGN_OR_RETURN(auto chunks, ChunkStore::Open(options, &notes));
  return std::unique_ptr<SessionPages>(new SessionPages(std::move(chunks), mark, ttl));
}

SessionPages::SessionPages(std::unique_ptr<ChunkStore> chunks, std::filesystem::path mark,
                           absl::Duration ttl)
    : chunks_(std::move(chunks)),
      mark_(std::move(mark)),
      ttl_(ttl),
      expiries_(chunks_->LastWritesOfSessions()) {
  for (auto& [session, time] : expiries_) time += ttl;
  DropExpired();
  ticker_.emplace(absl::Seconds(1), [this] { DropExpired(); });
}

SessionPages::~SessionPages() {
  ticker_.reset();
  if (chunks_->Settle().ok()) std::ofstream(mark_).flush();
}

void SessionPages::OnEvent(const v1::NoteEvent& event) {
  const std::string owner = OwnerPrefix(event.tenant(), event.owner());
  switch (event.kind()) {
    case v1::NoteEvent::KIND_SESSION_DROPPED:
      return chunks_->DropLinked(owner + event.id());
    case v1::NoteEvent::KIND_ERASED:
      chunks_->DropOwners({OwnerHash(owner)});
      return chunks_->DropQuoting(event);  // It has no words, so any text may quote it.
    case v1::NoteEvent::KIND_EDITED:
    case v1::NoteEvent::KIND_DELETED:
      chunks_->DropLinked(NoteKey(owner, event.id()));
      return chunks_->DropQuoting(event);
    default:
      return;
  }
}

absl::Status SessionPages::CheckUnchanged(const ChangeLog& changes, const std::string& tenant,
                                          const v1::ChunkHeader& header) {
  const auto concerns = [&](const v1::NoteEvent& event) {
    return ConcernsPage(event, tenant, header);
  };
  return changes.AnySince(header.cursor(), concerns)
             ? Aborted("the page may hold what has been taken back")
             : absl::OkStatus();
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
      chunks_->DropLinked(SessionKey(tenant, page), {request.kept().begin(), request.kept().end()});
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
