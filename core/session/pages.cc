#include "core/session/pages.h"

#include "base/sha256.h"

namespace memshift {

absl::StatusOr<std::shared_ptr<const Page>> PageCache::Put(const SessionName& session,
                                                           const Chunk& rows) {
  std::shared_ptr<Chunk> quantized;
  if (codec_ != Codec::kBf16) {
    ASSIGN_OR_RETURN(quantized, rows.Quantized(codec_));
  }
  const Chunk& chunk = quantized != nullptr ? *quantized : rows;
  auto parts = std::make_shared<std::vector<std::string>>(chunk.part_count());
  for (int i = 0; i < chunk.part_count(); ++i) {
    ASSIGN_OR_RETURN((*parts)[i], chunk.ExportPart(i));
  }

  const MutexLock lock(mutex_);
  const std::string digest = FieldHasher().Add(fmt::format("{} {}", random_(), random_())).Finish();
  auto* page = new Page{{session, digest}, chunk.tokens(), chunk.bytes(), std::move(parts)};
  page->age = by_age_.Add(session.tenant, page, page->bytes);
  while (by_age_.size() > host_bytes_) {
    Page& oldest = *by_age_.NextToGo()->value;
    by_age_.Remove(oldest.age);
    if (store_ != nullptr) store_->Write(oldest.name, oldest.parts);
    oldest.parts = nullptr;
  }
  return std::shared_ptr<Page>(page, std::bind_front(&PageCache::Release, this));
}

void PageCache::Release(Page* page) {
  const std::unique_ptr<Page> owned(page);
  const MutexLock lock(mutex_);
  if (page->parts != nullptr) {
    by_age_.Remove(page->age);
  } else if (store_ != nullptr) {
    store_->Drop(page->name);
  }
}

std::vector<PageParts> PageCache::Fetch(std::span<const Page* const> pages) {
  std::vector<PageParts> parts;
  std::vector<PageName> stored;
  {
    const MutexLock lock(mutex_);
    for (const Page* page : pages) {
      if (parts.emplace_back(page->parts) == nullptr) {
        stored.push_back(page->name);
      } else {
        by_age_.Touch(page->age);
      }
    }
  }
  if (stored.empty() || store_ == nullptr) return parts;
  const std::vector<PageParts> read = store_->Read(stored);
  auto next = read.begin();
  for (PageParts& own : parts) {
    if (own == nullptr) own = *next++;
  }
  return parts;
}

absl::StatusOr<std::shared_ptr<const Chunk>> PageCache::ToDevice(const Page& page,
                                                                 const PageParts& parts) const {
  if (parts == nullptr) return NotFound("the page is lost");
  ASSIGN_OR_RETURN(auto chunk,
                   Chunk::Create(model_.backend(), model_.config().kv(), page.tokens, codec_));
  for (const std::string& part : *parts) RETURN_IF_ERROR(chunk->ImportPart(part));
  if (!chunk->imported()) return DataLoss("the page lacks layers");
  return chunk;
}

size_t PageCache::bytes() const {
  const MutexLock lock(mutex_);
  return by_age_.size();
}

}  // namespace memshift
