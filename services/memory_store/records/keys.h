// The keys of both databases, as docs/reference/formats.md lays them out. Names must be within the
// limits.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "memshift/v1/chunk.pb.h"

namespace memshift {

// XXH3-64.
uint64_t Checksum(std::string_view bytes, uint64_t seed = 0);

// No owner's prefix starts with another's.
std::string OwnerPrefix(const std::string& tenant, const v1::Owner& owner);

// With an empty id, the prefix of all the owner's notes.
std::string NoteKey(const std::string& owner_prefix, std::string_view id);

struct OwnerName {
  std::string prefix() const { return OwnerPrefix(tenant, owner); }

  std::string tenant;
  v1::Owner owner;
};

struct NoteName {
  std::string key() const { return NoteKey(OwnerPrefix(tenant, owner), id); }

  std::string tenant;
  v1::Owner owner;
  std::string id;
};

// Nothing if this is another kind of key.
std::optional<NoteName> ParseNoteKey(std::string_view key);

inline std::string ReceiptKey(const std::string& id) { return 'r' + id; }

// An owner that is unset stands for the tenant. A stripe follows.
std::string UsagePrefix(const std::string& tenant, const v1::Owner& owner);

// Stands for an owner where their name may not be kept.
std::string OwnerHash(const std::string& owner_prefix);

// The same for a name that starts with an owner's prefix, as a chunk's does.
std::string OwnerHashIn(std::string_view name);

// The first key past all that start with `prefix`.
std::string PrefixEnd(std::string prefix);

inline uint8_t StripeOf(const std::string& key) { return Checksum(key); }

inline std::string SessionRecordKey(const std::string& owner_prefix, const std::string& id) {
  return 's' + owner_prefix + id;
}

inline std::string ResponseKey(const std::string& id) { return 'p' + id; }

// A response has a link to each thing that it goes with: its own key, its notes' keys, and the
// OwnerHash of its user and of its notes' owners.
inline uint64_t LinkTo(std::string_view key) { return Checksum(key); }
// With an empty id, the prefix of all responses that have this link.
std::string LinkKey(uint64_t link, const std::string& response_id);

// Is there once the keyword index has this build's terms. Its value is their version.
inline constexpr char kTermsVersionKey[] = "v";

// Says that this erasure has been applied. The value is its OwnerHash.
inline std::string ErasureKey(const std::string& id) { return 'e' + id; }

// The random id of these records' history. A backup has its source's, and a restore begins another.
inline constexpr char kHistoryKey[] = "l";

inline std::string EncodingContextKey(const std::string& tenant) { return 'c' + tenant; }

inline constexpr char kExpiryPrefix[] = "x";

// Says that the row under `key` is due to go in this second.
std::string ExpiryKey(int64_t unix_seconds, const std::string& key);

// What the pages of one session are linked to.
inline std::string SessionKey(const std::string& tenant, const v1::ChunkName& page) {
  return OwnerPrefix(tenant, page.owner()) + page.session();
}

// The keys of one owner's keyword index. There is one for each word of each note, so they start
// with a short digest in place of the owner's names.
class IndexKeys {
 public:
  explicit IndexKeys(const std::string& owner_prefix);

  std::string Posting(uint64_t term, std::string_view id) const;
  static bool IsPosting(std::string_view key);
  std::string TermList(std::string_view id) const;
  std::string TotalsPrefix() const;
  const std::string& prefix() const { return prefix_; }

 private:
  static constexpr size_t kDigestBytes = 16;

  std::string prefix_;
};

inline constexpr char kHeadPrefix[] = "h";

// `name` is the owner's prefix, then the digest. The generation tells one write of it from another.
std::string HeadKey(const std::string& name, uint64_t generation);
std::string PartKey(const std::string& name, uint64_t generation, uint16_t part);

}  // namespace memshift
