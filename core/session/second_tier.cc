#include "core/session/second_tier.h"

#include <algorithm>
#include <numbers>

#include "absl/container/flat_hash_map.h"
#include "core/session/manifest.h"
#include "kernels/cpu/page_math.h"
#include "kernels/cpu/vector_math.h"

namespace memshift {

void SecondTier::Fetch(std::span<const std::shared_ptr<const Page>> pages) {
  std::vector<std::shared_ptr<const Page>> missing;
  std::vector<std::string> digests;
  for (const auto& page : pages) {
    if (PageCache::Copies copies = context_.pages.Find(*page); copies.rows != nullptr) {
      held_[page] = std::move(copies);
    } else {
      digests.push_back(missing.emplace_back(page)->digest);
    }
  }
  PageStore* const store = context_.pages.StoreOf(name_);
  if (missing.empty() || store == nullptr) return;
  const std::vector<PageRows::Handle> read = store->Read(name_, digests);
  for (size_t i = 0; i < read.size(); ++i) {
    if (read[i] != nullptr) context_.pages.Keep(*missing[i], held_[missing[i]] = {read[i]});
  }
}

int SecondTier::FirstInReach(int tokens) const {
  return std::max<int64_t>(0, tokens - int64_t{kReachContexts} * context_.model().config().context);
}

void SecondTier::ForgetOldest(std::span<TokenPlace> places, const std::vector<bool>& fixed) {
  for (int token = FirstInReach(places.size()); token-- > 0;) {
    if (!places[token].live() && !fixed[token]) places[token].page = nullptr;
  }
  std::erase_if(held_, [](const auto& entry) { return entry.first.use_count() == 1; });
}

int SecondTier::FirstLost(std::span<const TokenPlace> places, int transcript_tokens) const {
  const auto is_lost = [this](const TokenPlace& place) { return !place.live() && !Has(place); };
  const int first = FirstInReach(std::min<int>(places.size(), transcript_tokens));
  return std::find_if(places.begin() + first, places.end(), is_lost) - places.begin();
}

absl::Status SecondTier::Save(std::span<TokenPlace> places, bool all) {
  std::vector<int32_t> unsaved;
  for (int32_t token = 0; token < places.size(); ++token) {
    if (places[token].live() && places[token].page == nullptr) unsaved.push_back(token);
  }
  for (std::span left(unsaved); !left.empty();) {
    const auto own = left.first(std::min<size_t>(kPageTokens, left.size()));
    left = left.subspan(own.size());
    if (!all && own.size() < kPageTokens && own.front() + own.size() == places.size()) break;
    std::vector<int32_t> slots;
    std::vector<double> positions;
    for (const int32_t token : own) {
      slots.push_back(places[token].slot);
      positions.push_back(places[token].position);
    }
    ASSIGN_OR_RETURN(const auto rows, PageRows::Save(context_.model(), context_.memory.pool(),
                                                     slots, std::move(positions)));
    const auto page = context_.pages.Put(name_.tenant, rows);
    held_[page] = {rows};
    for (size_t offset = 0; offset < own.size(); ++offset) {
      places[own[offset]].page = page;
      places[own[offset]].page_offset = offset;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<PagedRows> SecondTier::Gather(std::span<const TokenPlace> places,
                                             std::span<const int32_t> tokens) {
  PagedRows paged;
  absl::flat_hash_map<const Page*, int32_t> indices;
  std::vector<std::shared_ptr<const Page>> pages;
  for (const int32_t token : tokens) {
    const TokenPlace& place = places[token];
    const auto [found, is_new] = indices.try_emplace(place.page.get(), pages.size());
    if (is_new) pages.push_back(place.page);
    paged.rows.push_back({.place = found->second * kPageTokens + place.page_offset});
  }
  // Of the pages' other tokens too, so that the same copy serves once those are dropped.
  std::vector<double> positions(pages.size() * kPageTokens, NAN);
  for (const TokenPlace& place : places) {
    if (const auto found = indices.find(place.page.get()); found != indices.end())
      positions[found->second * kPageTokens + place.page_offset] = place.position;
  }
  for (size_t i = 0; i < pages.size(); ++i) {
    ASSIGN_OR_RETURN(paged.pages.emplace_back(),
                     At(pages[i], std::span(positions).subspan(i * kPageTokens, kPageTokens)));
  }
  return paged;
}

// A copy is always made from the saved rows, so that rounding does not add up.
absl::StatusOr<PageRows::Handle> SecondTier::At(const std::shared_ptr<const Page>& page,
                                                std::span<const double> positions) {
  PageCache::Copies& copies = held_.at(page);
  positions = positions.first(copies.rows->tokens());
  const auto agrees = [](double wanted, double own) { return std::isnan(wanted) || wanted == own; };
  for (const PageRows::Handle& copy : {copies.rows, copies.moved}) {
    if (copy != nullptr && std::ranges::equal(positions, copy->positions(), agrees)) return copy;
  }
  std::vector<double> moved = copies.rows->positions();
  double shift = 0;
  for (size_t i = 0; i < moved.size(); ++i) {
    if (!std::isnan(positions[i])) shift = positions[i] - moved[i];
    moved[i] = std::isnan(positions[i]) ? moved[i] + shift : positions[i];
  }
  ASSIGN_OR_RETURN(copies.moved, copies.rows->MovedTo(std::move(moved)));
  context_.pages.Keep(*page, copies);
  return copies.moved;
}

absl::Status SecondTier::Load(std::span<const TokenPlace> places, std::span<const int32_t> tokens) {
  ASSIGN_OR_RETURN(const PagedRows paged, Gather(places, tokens));
  std::vector<std::vector<int32_t>> offsets(paged.pages.size());
  std::vector<std::vector<int32_t>> slots(paged.pages.size());
  for (size_t i = 0; i < tokens.size(); ++i) {
    offsets[paged.rows[i].place / kPageTokens].push_back(paged.rows[i].place % kPageTokens);
    slots[paged.rows[i].place / kPageTokens].push_back(places[tokens[i]].slot);
  }
  for (size_t page = 0; page < paged.pages.size(); ++page)
    RETURN_IF_ERROR(paged.pages[page]->Load(offsets[page], slots[page], context_.memory.pool()));
  return absl::OkStatus();
}

absl::StatusOr<PagedRows> SecondTier::Dead(std::span<const TokenPlace> places) {
  std::vector<int32_t> tokens;
  std::vector<int32_t> live_before;
  for (int32_t token = 0, live = 0; token < places.size(); live += places[token++].live() ? 1 : 0) {
    if (places[token].live() || !Has(places[token])) continue;
    tokens.push_back(token);
    live_before.push_back(live);
  }
  ASSIGN_OR_RETURN(PagedRows paged, Gather(places, tokens));
  for (size_t i = 0; i < tokens.size(); ++i) paged.rows[i].entries_before = live_before[i];
  return paged;
}

absl::StatusOr<std::vector<float>> SecondTier::AttentionTo(std::span<const TokenPlace> places,
                                                           const std::vector<bool>& kept,
                                                           std::span<const float> queries) {
  std::vector<int32_t> tokens;
  for (int32_t token = 0; token < places.size(); ++token) {
    if (!kept[token] && Has(places[token])) tokens.push_back(token);
  }
  std::vector<float> paid(places.size());
  if (tokens.empty()) return paid;
  ASSIGN_OR_RETURN(const PagedRows paged, Gather(places, tokens));
  const HeadShape& heads = context_.model().config().heads;
  const size_t dim = heads.head_dim;
  const size_t stride = paged.pages.size() * kPageTokens;
  const float scale = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(dim));
  std::vector<float> scores(cpu::kScanHeads * stride);
  std::vector<float> weights(tokens.size());
  for (int head = 0, count = 0; head * dim < queries.size(); head += count) {
    count = std::min(cpu::kScanHeads, heads.group() - head % heads.group());
    for (size_t page = 0; page < paged.pages.size(); ++page) {
      const PageBlock block = paged.pages[page]->Block(head / heads.query_heads,
                                                       head % heads.query_heads / heads.group());
      cpu::PageLoops().scan(block, &queries[head * dim], count, &scores[page * kPageTokens],
                            stride);
    }
    for (int own = 0; own < count; ++own) {
      for (size_t i = 0; i < tokens.size(); ++i)
        weights[i] = scale * scores[own * stride + paged.rows[i].place];
      cpu::Math().softmax_row(weights.data(), weights.size());
      for (size_t i = 0; i < tokens.size(); ++i) paid[tokens[i]] += weights[i];
    }
  }
  return paid;
}

void SecondTier::Store(const Session& session, const std::string& cursor) const {
  PageStore* const store = context_.pages.StoreOf(name_);
  const auto pages = PagesOf(session.places, /*of_live=*/true);
  if (store == nullptr || pages.empty()) return;
  SessionWrite write{.name = name_,
                     .cursor = cursor,
                     .tags = {session.tags.begin(), session.tags.end()},
                     .manifest = WriteManifest(session)};
  for (const auto& page : pages) {
    write.digests.push_back(page->digest);
    if (*page->is_stored) continue;
    const auto held = held_.find(page);
    PageRows::Handle rows = (held != held_.end() ? held->second : context_.pages.Find(*page)).rows;
    *page->is_stored = rows != nullptr;
    if (rows != nullptr) write.pages.push_back({page->digest, std::move(rows), page->is_stored});
  }
  store->Write(std::move(write));
}

}  // namespace memshift
