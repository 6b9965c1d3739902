// Notes and sessions as they are stored, and the page tokens that point into a listing.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "absl/time/clock.h"
#include "services/memory_store/records/records.h"

namespace memshift {

// The owner and the id are left out, as the key holds them.
std::string EncodeNote(v1::Memory note);
absl::StatusOr<v1::Memory> DecodeNote(std::string_view value, const v1::Owner& owner,
                                      std::string_view id);

std::string NoteEtag(const v1::Memory& note);

bool HasExpired(const v1::Memory& note, absl::Time now = absl::Now());

// What counts as usage.
inline int64_t BytesOf(const std::optional<v1::Memory>& note) {
  return note ? note->text().size() + note->metadata().size() : 0;
}

// How often a text has each word. A term stands for a word in one owner's index.
std::map<uint64_t, uint32_t> CountTerms(const std::string& owner_prefix, const std::string& text);

// Version 2 of the terms folds accents, stems more scripts, and reads JSON's escapes. This is false
// for a text whose terms are the same in version 1.
bool HasNewTerms(std::string_view text);

std::string EncodeSession(const v1::SessionRecord& record);
absl::StatusOr<v1::SessionRecord> DecodeSession(std::string_view value);

std::string EncodeResponse(const v1::StoredResponse& response);
absl::StatusOr<v1::StoredResponse> DecodeResponse(std::string_view value);
std::set<uint64_t> LinksOf(const v1::StoredResponse& response);

std::string EncodeContext(const std::string& text);
absl::StatusOr<std::string> DecodeContext(std::string_view value);

// Adds what a row of the embedded database says, unless it follows from others. Version 1 of the
// PostgreSQL schema has the same rows.
absl::Status DecodeRow(std::string_view key, std::string_view value, ExportBatch& batch);

// A token names the id at which the next page starts, and works only for its own owner.
std::string EncodePageToken(const std::string& owner_prefix, std::string_view id);
absl::StatusOr<std::string> DecodePageToken(const std::string& owner_prefix,
                                            const std::string& token);

}  // namespace memshift
