// The tags of a corrector's KV. One names a stored note, or has the words of text that a request
// brought, or both. So taking a note back reaches its KV however its text arrived.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/tags.h"
#include "memshift/v1/chunk.pb.h"

namespace memshift {

// `id` and `words`, which are a PrintOfText, may each be empty. So may the owner.
std::string MakeTag(const std::string& tenant, const v1::Owner& owner, const std::string& id,
                    std::string_view words);

// Of the chunks that were learned from an owner's prompts. Any of them may hold a part of a note,
// which its words would not show, so all go with any note that the owner may know.
std::string LearnedTag(const std::string& tenant, const v1::Owner& owner);

// Gives a page's header the notes and the words of its tags. False if a header cannot hold them.
bool LinkToTags(std::span<const std::string> tags, v1::ChunkHeader& header);

// The tags that an edit, a delete or an erasure takes back. Any request may have quoted a space's
// note, and one without a user may have quoted anybody's.
TagTest TagsWithdrawnBy(const v1::NoteEvent& event);

}  // namespace memshift
