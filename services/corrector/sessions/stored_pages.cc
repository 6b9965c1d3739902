#include "services/corrector/sessions/stored_pages.h"

#include <algorithm>

#include "client/cpp/memory_client.h"
#include "proto/limits.h"

namespace memshift {
namespace {

// Past this, a slow store loses pages rather than fill the corrector's memory.
constexpr size_t kMostQueuedBytes = 256 << 20;

v1::ChunkName ToChunkName(const PageName& page) {
  v1::ChunkName name;
  if (!page.session.user.empty()) *name.mutable_owner() = UserOwner(page.session.user);
  name.set_session(page.session.id);
  name.set_digest(page.digest);
  return name;
}

}  // namespace

StoredPages::~StoredPages() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  thread_.join();
}

void StoredPages::Write(const PageName& name, PageParts parts) {
  if (name.session.user.empty()) return;  // No erasure could name it.
  size_t bytes = 0;
  for (const std::string& part : *parts) bytes += part.size();
  const MutexLock lock(mutex_);
  if (queued_bytes_ + bytes > kMostQueuedBytes) return;
  queued_bytes_ += bytes;
  jobs_.push_back({name, std::move(parts), bytes});
}

void StoredPages::Drop(const PageName& name) {
  const MutexLock lock(mutex_);
  jobs_.push_back({name});
}

std::vector<PageParts> StoredPages::Read(std::span<const PageName> names) {
  std::vector<PageParts> pages(names.size());
  std::vector<size_t> missing;
  v1::ReadChunksRequest request;
  size_t bytes = 0;
  {
    const MutexLock lock(mutex_);
    for (size_t i = 0; i < names.size(); ++i) {
      const auto queued =
          std::ranges::find(jobs_, names[i].digest,
                            [](const Job& job) -> const std::string& { return job.name.digest; });
      if (queued != jobs_.end()) {
        pages[i] = queued->parts;
      } else if (missing.size() < kMaxChunksPerRead) {
        missing.push_back(i);
        *request.add_chunks() = ToChunkName(names[i]);
        bytes += store_.MostBytes(kPageTokens);
      }
    }
  }
  if (missing.empty()) return pages;
  std::vector<std::vector<std::string>> read =
      store_.ReadParts(names.front().session.tenant, request, bytes);
  for (size_t i = 0; i < missing.size(); ++i) {
    pages[missing[i]] = std::make_shared<std::vector<std::string>>(std::move(read[i]));
  }
  return pages;
}

void StoredPages::Flush() {
  const MutexLock lock(mutex_);
  const uint64_t due = finished_ + jobs_.size();
  const auto done = [&]() REQUIRES(mutex_) { return finished_ >= due; };
  mutex_.Await(done);
}

absl::Status StoredPages::DropSession(const SessionName& session) {
  Flush();
  v1::DropPagesRequest request;
  *request.add_pages() = ToChunkName({session});
  return store_.DropPages(session.tenant, request);
}

void StoredPages::Loop() {
  const auto work = [this]() REQUIRES(mutex_) { return stopping_ || !jobs_.empty(); };
  const MutexLock lock(mutex_);
  for (mutex_.Await(work); !jobs_.empty(); mutex_.Await(work)) {
    const Job first = jobs_.front();
    const std::string& tenant = first.name.session.tenant;
    v1::DropPagesRequest drops;
    for (const Job& job : jobs_) {
      if (job.parts != nullptr || job.name.session.tenant != tenant ||
          drops.pages_size() == kMaxChunksPerRead)
        break;
      *drops.add_pages() = ToChunkName(job.name);
    }
    const bool writes = first.parts != nullptr && !stopping_;
    mutex_.Unlock();
    absl::Status status;
    if (writes) status = store_.WriteParts(tenant, ToChunkName(first.name), *first.parts);
    if (!drops.pages().empty()) status = store_.DropPages(tenant, drops);
    mutex_.Lock();
    // Each job would wait for a store that hangs. A lost page costs time, and a kept one expires.
    const bool hangs = absl::IsDeadlineExceeded(status);
    for (size_t done = hangs ? jobs_.size() : std::max(1, drops.pages_size()); done > 0; --done) {
      queued_bytes_ -= jobs_.front().bytes;
      jobs_.pop_front();
      ++finished_;
    }
  }
}

}  // namespace memshift
