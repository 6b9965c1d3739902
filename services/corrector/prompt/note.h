#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/reuse/encoder.h"
#include "memshift/v1/chunk.pb.h"

namespace memshift {

// A memory, with all that is needed to find, build or store its chunk.
struct Note {
  // The chunk of an anonymous or a learned one has no owner, and is never written to disk.
  bool stays_in_memory() const { return name.owner().kind_case() == v1::Owner::KIND_NOT_SET; }

  std::vector<TokenId> tokens;
  std::string tenant;
  std::shared_ptr<const ChunkEncoder> encoder;  // the tenant's
  v1::ChunkName name;
  std::optional<v1::NoteLink> link;  // if the request named a stored note
  std::string key;                   // of the chunk in this process
  std::string words;                 // its PrintOfText, if the request brought the text
  std::string tag;                   // as MakeTag makes it
};

// Nobody, for a request without a user.
inline v1::Owner OwnerNamed(const std::string& user) {
  v1::Owner owner;
  if (!user.empty()) owner.set_user(user);
  return owner;
}

// Names something of one owner within this process. No two sets of arguments give one name.
inline std::string ScopedName(const std::string& tenant, const v1::Owner& owner,
                              const std::string& name) {
  const std::string& who = owner.has_space() ? owner.space() : owner.user();
  return std::to_string(tenant.size()) + ':' + tenant + (owner.has_space() ? 's' : 'u') +
         std::to_string(who.size()) + ':' + who + name;
}

}  // namespace memshift
