#include "services/corrector/sessions/stored_pages.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/sha256.h"
#include "client/cpp/memory_client.h"
#include "services/corrector/prompt/tags.h"

namespace memshift {
namespace {

// Past this, pages wait for their session's next turn rather than fill the corrector's memory.
constexpr size_t kMostQueuedBytes = 256 << 20;
constexpr int kPagesPerRead = 8;  // which are held twice meanwhile

v1::ChunkName ToChunkName(const SessionName& session, const std::string& digest) {
  v1::ChunkName name;
  if (!session.user.empty()) *name.mutable_owner() = UserOwner(session.user);
  name.set_session(session.id);
  name.set_digest(digest);
  return name;
}

size_t BytesToWrite(const SessionWrite& write) {
  size_t bytes = write.manifest.size();
  for (const auto& page : write.pages) bytes += page.rows->bytes();
  return bytes;
}

void MarkUnstored(const SessionWrite& write) {
  for (const auto& page : write.pages) *page.is_stored = false;
}

}  // namespace

StoredPages::StoredPages(const Model& model, const ChunkClient& store)
    : model_(model),
      store_(store),
      manifest_digest_(FieldHasher().Add("session manifest").Add(model.fingerprint()).Finish()),
      thread_([this] { Loop(); }) {}

StoredPages::~StoredPages() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  thread_.join();
}

void StoredPages::Write(SessionWrite write) {
  const MutexLock lock(mutex_);
  if (queued_bytes_ > kMostQueuedBytes) return MarkUnstored(write);
  queued_bytes_ += BytesToWrite(write);
  writes_.push_back(std::move(write));
}

// Never from the queue: only the store knows whether a write holds what has been taken back.
std::string StoredPages::ReadManifest(const SessionName& name) {
  mutex_.Lock();
  mutex_.Await([&]() REQUIRES(mutex_) {
    return std::ranges::find(writes_, name, &SessionWrite::name) == writes_.end();
  });
  mutex_.Unlock();
  v1::ReadChunksRequest request;
  *request.add_chunks() = ToChunkName(name, manifest_digest_);
  std::vector<std::string> parts = store_.ReadParts(name.tenant, request, 0).front();
  return parts.empty() ? "" : std::move(parts.front());
}

PageRows::Handle StoredPages::FindQueued(const SessionName& name, const std::string& digest) {
  const MutexLock lock(mutex_);
  for (const SessionWrite& write : writes_) {
    if (write.name != name) continue;
    const auto found = std::ranges::find(write.pages, digest, &SessionWrite::NewPage::digest);
    if (found != write.pages.end()) return found->rows;
  }
  return nullptr;
}

std::vector<PageRows::Handle> StoredPages::Read(const SessionName& name,
                                                std::span<const std::string> digests) {
  std::vector<PageRows::Handle> pages(digests.size());
  // Each call would wait for a store that hangs, so one that gives nothing is the last.
  for (size_t next = 0, found = 1; next < digests.size() && found > 0;) {
    std::vector<size_t> asked;
    v1::ReadChunksRequest request;
    for (; next < digests.size() && asked.size() < kPagesPerRead; ++next) {
      pages[next] = FindQueued(name, digests[next]);
      if (pages[next] == nullptr)
        *request.add_chunks() = ToChunkName(name, digests[asked.emplace_back(next)]);
    }
    if (asked.empty()) break;
    const auto read =
        store_.ReadParts(name.tenant, request, store_.MostBytes(asked.size() * kPageTokens));
    found = 0;
    for (size_t i = 0; i < asked.size(); ++i) {
      pages[asked[i]] = PageRows::FromParts(model_, read[i]).value_or(nullptr);
      found += pages[asked[i]] != nullptr ? 1 : 0;
    }
  }
  return pages;
}

void StoredPages::Flush() {
  const MutexLock lock(mutex_);
  const uint64_t due = finished_ + writes_.size();
  const auto done = [&]() REQUIRES(mutex_) { return finished_ >= due; };
  mutex_.Await(done);
}

absl::Status StoredPages::DropSession(const SessionName& session) {
  Flush();
  return DropAllBut(session, {});
}

absl::Status StoredPages::DropAllBut(const SessionName& session,
                                     std::span<const std::string> digests) const {
  v1::DropPagesRequest request;
  *request.add_pages() = ToChunkName(session, "");
  request.mutable_kept()->Add(digests.begin(), digests.end());
  if (!digests.empty()) request.add_kept(manifest_digest_);
  return store_.DropPages(session.tenant, request);
}

// The manifest goes last, so that it names no page that is yet to come.
absl::Status StoredPages::Send(const SessionWrite& write) const {
  const std::string& tenant = write.name.tenant;
  v1::ChunkHeader header;
  header.set_cursor(write.cursor);
  if (!LinkToTags(write.tags, header)) return OutOfRange("it has too many different words");
  for (const auto& page : write.pages) {
    *header.mutable_name() = ToChunkName(write.name, page.digest);
    header.set_part_count(page.rows->part_count());
    RETURN_IF_ERROR(store_.WriteParts(tenant, header, page.rows->bytes(),
                                      std::bind_front(&PageRows::Part, page.rows)));
  }
  *header.mutable_name() = ToChunkName(write.name, manifest_digest_);
  header.set_part_count(1);
  return store_.WriteParts(tenant, header, write.manifest.size(),
                           [&](int) { return write.manifest; });
}

void StoredPages::Loop() {
  const auto work = [this]() REQUIRES(mutex_) { return stopping_ || !writes_.empty(); };
  const MutexLock lock(mutex_);
  for (mutex_.Await(work); !writes_.empty(); mutex_.Await(work)) {
    // Adding to a deque moves none of its elements.
    const SessionWrite& first = writes_.front();
    const absl::Status status = Unlocked(mutex_, [&] {
      RETURN_IF_ERROR(Send(first));
      DropAllBut(first.name, first.digests).IgnoreError();  // What is left expires.
      return absl::OkStatus();
    });
    if (!status.ok()) spdlog::debug("a session was not stored: {}", Message(status));
    // Each write would wait for a store that hangs.
    for (size_t done = absl::IsDeadlineExceeded(status) ? writes_.size() : 1; done > 0; --done) {
      if (!status.ok()) MarkUnstored(writes_.front());
      queued_bytes_ -= BytesToWrite(writes_.front());
      writes_.pop_front();
      ++finished_;
    }
  }
}

}  // namespace memshift
