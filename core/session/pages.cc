#include "core/session/pages.h"

#include "base/secret.h"
#include "base/sha256.h"

namespace memshift {

// Host memory may be slow to free, so each function lets go of rows only after the lock.

std::shared_ptr<const Page> PageCache::Make(const std::string& tenant, std::string digest,
                                            bool is_stored) {
  const auto release = [this](const Page* page) {
    const std::unique_ptr<const Page> owned(page);
    Copies gone;
    const MutexLock lock(mutex_);
    gone = Remove(*page);
  };
  return {new Page{tenant, std::move(digest), std::make_shared<std::atomic<bool>>(is_stored)},
          release};
}

std::shared_ptr<const Page> PageCache::Put(const std::string& tenant, PageRows::Handle rows) {
  auto page = Make(tenant, FieldHasher().Add(NewSecret()).Finish(), /*is_stored=*/false);
  Keep(*page, {std::move(rows)});
  return page;
}

std::shared_ptr<const Page> PageCache::NameStored(const std::string& tenant, std::string digest) {
  return Make(tenant, std::move(digest), /*is_stored=*/true);
}

PageCache::Copies PageCache::Find(const Page& page) {
  const MutexLock lock(mutex_);
  if (page.rows != nullptr) by_age_.Touch(page.age);
  return {page.rows, page.moved};
}

void PageCache::Keep(const Page& page, Copies copies) {
  std::vector<Copies> gone;
  const MutexLock lock(mutex_);
  gone.push_back(Remove(page));
  page.age = by_age_.Add(page.tenant, &page, copies.rows->bytes() * (copies.moved ? 2 : 1));
  page.rows = std::move(copies.rows);
  page.moved = std::move(copies.moved);
  while (by_age_.size() > host_bytes_) gone.push_back(Remove(*by_age_.NextToGo()->value));
}

PageCache::Copies PageCache::Remove(const Page& page) {
  if (page.rows != nullptr) by_age_.Remove(page.age);
  return {std::move(page.rows), std::move(page.moved)};
}

size_t PageCache::bytes() const {
  const MutexLock lock(mutex_);
  return by_age_.size();
}

}  // namespace memshift
