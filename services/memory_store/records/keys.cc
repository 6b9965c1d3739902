#include "services/memory_store/records/keys.h"

#include <xxhash.h>

#include "absl/strings/escaping.h"
#include "base/sha256.h"
#include "services/memory_store/records/bytes.h"

namespace memshift {

uint64_t Checksum(std::string_view bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

std::string OwnerPrefix(const std::string& tenant, const v1::Owner& owner) {
  std::string prefix;
  AppendSized(prefix, tenant);
  prefix += owner.has_space() ? 's' : 'u';
  AppendSized(prefix, owner.has_space() ? owner.space() : owner.user());
  return prefix;
}

std::string NoteKey(const std::string& owner_prefix, std::string_view id) {
  return ('n' + owner_prefix).append(id);
}

std::optional<NoteName> ParseNoteKey(std::string_view key) {
  ByteReader reader(key);
  if (reader.Integer<char>() != 'n') return std::nullopt;
  NoteName name{std::string(reader.Sized())};
  const bool space = reader.Integer<char>() == 's';
  *(space ? name.owner.mutable_space() : name.owner.mutable_user()) = reader.Sized();
  name.id = reader.rest();
  return reader.ok() ? std::optional(std::move(name)) : std::nullopt;
}

std::string UsagePrefix(const std::string& tenant, const v1::Owner& owner) {
  return 'u' + OwnerPrefix(tenant, owner);
}

std::string OwnerHash(const std::string& owner_prefix) {
  return absl::BytesToHexString(FieldHasher().Add(owner_prefix).Finish());
}

std::string OwnerHashIn(std::string_view name) {
  ByteReader reader(name);
  reader.Sized();
  reader.Integer<char>();
  reader.Sized();
  return OwnerHash(std::string(name.substr(0, name.size() - reader.rest().size())));
}

std::string PrefixEnd(std::string prefix) {
  while (prefix.ends_with('\xff')) prefix.pop_back();
  if (prefix.empty()) return "\xff";  // Every key starts with a letter.
  ++prefix.back();
  return prefix;
}

std::string LinkKey(uint64_t link, const std::string& response_id) {
  std::string key = "q";
  AppendInteger(key, link);
  return key + response_id;
}

std::string ExpiryKey(int64_t unix_seconds, const std::string& key) {
  std::string bytes = kExpiryPrefix;
  AppendInteger(bytes, unix_seconds);
  return bytes + key;
}

IndexKeys::IndexKeys(const std::string& owner_prefix)
    : prefix_('i' + FieldHasher().Add(owner_prefix).Finish().substr(0, kDigestBytes)) {}

std::string IndexKeys::Posting(uint64_t term, std::string_view id) const {
  std::string key = prefix_ + 'p';
  AppendInteger(key, term);
  key.append(id);
  return key;
}

bool IndexKeys::IsPosting(std::string_view key) {
  return key.size() > 1 + kDigestBytes && key[0] == 'i' && key[1 + kDigestBytes] == 'p';
}

std::string IndexKeys::TermList(std::string_view id) const { return (prefix_ + 'l').append(id); }

std::string IndexKeys::TotalsPrefix() const { return prefix_ + 't'; }

std::string HeadKey(const std::string& name, uint64_t generation) {
  std::string key = kHeadPrefix + name;
  AppendInteger(key, generation);
  return key;
}

std::string PartKey(const std::string& name, uint64_t generation, uint16_t part) {
  std::string key = 'p' + name;
  AppendInteger(key, generation);
  AppendInteger(key, part);
  return key;
}

}  // namespace memshift
