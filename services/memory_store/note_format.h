// A note as it is stored, and the page tokens that point into a listing.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "memshift/v1/memory.pb.h"

namespace memshift {

// The owner and the id are left out, as the key holds them.
std::string EncodeNote(v1::Memory note);
absl::StatusOr<v1::Memory> DecodeNote(std::string_view value, const v1::Owner& owner,
                                      std::string_view id);

std::string NoteEtag(const v1::Memory& note);

bool HasExpired(const v1::Memory& note);

// A token names the id at which the next page starts, and works only for its own owner.
std::string EncodePageToken(const std::string& owner_prefix, std::string_view id);
absl::StatusOr<std::string> DecodePageToken(const std::string& owner_prefix,
                                            const std::string& token);

}  // namespace memshift
