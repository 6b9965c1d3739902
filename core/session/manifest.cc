#include "core/session/manifest.h"

#include <nlohmann/json.hpp>

#include "absl/container/flat_hash_map.h"

namespace memshift {
namespace {

constexpr int kManifestFormat = 1;

nlohmann::json ToBinary(const std::string& bytes) {
  return nlohmann::json::binary({bytes.begin(), bytes.end()});
}

std::string FromBinary(const nlohmann::json& value) {
  return {value.get_binary().begin(), value.get_binary().end()};
}

// Throws what the JSON library does, and std::out_of_range.
std::optional<Session> ParseManifest(const nlohmann::json& manifest, const std::string& tenant,
                                     PageCache& cache) {
  if (manifest.at("format") != kManifestFormat) return std::nullopt;
  Session session{.repaired_by = FromBinary(manifest.at("repaired_by")), .resumes = true};
  Prompt& prompt = session.transcript.prompt;
  manifest.at("tokens").get_to(prompt.tokens);
  for (const auto& span : manifest.at("memories")) {
    const int free = prompt.memories.empty() ? 0 : prompt.memories.back().end();
    const PromptMemory& note = prompt.memories.emplace_back(span.at(0), span.at(1));
    if (note.first < free || note.tokens < 1 ||
        note.tokens > std::ssize(prompt.tokens) - note.first)
      return std::nullopt;
  }
  for (const auto& tag : manifest.at("tags")) session.tags.insert(FromBinary(tag));
  std::vector<std::shared_ptr<const Page>> pages{nullptr};
  for (const auto& digest : manifest.at("pages"))
    pages.push_back(cache.NameStored(tenant, FromBinary(digest)));
  const auto& places = manifest.at("places");
  const auto& positions = manifest.at("positions");
  const auto& stale = manifest.at("stale");
  for (size_t token = 0; token < prompt.tokens.size(); ++token) {
    const size_t place = places.at(token);
    const double position = positions.at(token);
    if (!(token == 0 ? position == 0 : position > session.places.back().position))
      return std::nullopt;
    session.places.push_back({.position = position,
                              .page_offset = static_cast<int32_t>(place % kPageTokens),
                              .page = pages.at(place / kPageTokens),
                              .stale = stale.at(token)});
  }
  return session;
}

}  // namespace

std::vector<std::shared_ptr<const Page>> PagesOf(std::span<const TokenPlace> places, bool of_live) {
  std::vector<std::shared_ptr<const Page>> pages;
  absl::flat_hash_set<const Page*> seen{nullptr};
  for (const TokenPlace& place : places) {
    if ((of_live || !place.live()) && seen.insert(place.page.get()).second)
      pages.push_back(place.page);
  }
  return pages;
}

std::string WriteManifest(const Session& session) {
  nlohmann::json::array_t memories, tags, digests, places, positions, stale;
  for (const PromptMemory& note : session.transcript.prompt.memories)
    memories.push_back({note.first, note.tokens});
  for (const std::string& tag : session.tags) tags.push_back(ToBinary(tag));
  absl::flat_hash_map<const Page*, int> numbers{{nullptr, 0}};
  for (const TokenPlace& place : session.places) {
    const auto [found, is_new] = numbers.try_emplace(place.page.get(), numbers.size());
    if (is_new) digests.push_back(ToBinary(place.page->digest));
    places.emplace_back(found->second * kPageTokens + place.page_offset);
    positions.emplace_back(place.position);
    stale.emplace_back(place.stale);
  }
  std::string bytes;
  nlohmann::json::to_cbor({{"format", kManifestFormat},
                           {"tokens", session.transcript.prompt.tokens},
                           {"memories", std::move(memories)},
                           {"tags", std::move(tags)},
                           {"repaired_by", ToBinary(session.repaired_by)},
                           {"pages", std::move(digests)},
                           {"places", std::move(places)},
                           {"positions", std::move(positions)},
                           {"stale", std::move(stale)}},
                          bytes);
  return bytes;
}

std::optional<Session> ReadManifest(std::string_view bytes, const std::string& tenant,
                                    PageCache& pages) try {
  return ParseManifest(nlohmann::json::from_cbor(bytes), tenant, pages);
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace memshift
