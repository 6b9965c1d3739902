// Checks requests against the API's limits. No error quotes a note's text or metadata.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "memshift/v1/memory.pb.h"

namespace memshift {

absl::Status NoSuchNote(const v1::Owner& owner, const std::string& id);

absl::Status CheckOwner(const v1::Owner& owner);
absl::Status CheckNoteName(const v1::Owner& owner, const std::string& id);

// Checks a note for a put, where the id may be empty, and drops the spacing of its metadata.
absl::Status PrepareNote(v1::Memory& note);

// The JSON object less its spacing. It is never printed anew, so every digit survives.
absl::StatusOr<std::string> CompactMetadata(const std::string& json);

}  // namespace memshift
