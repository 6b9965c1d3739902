#include "services/corrector/prompt/tags.h"

#include <charconv>
#include <set>

#include "services/common/word_print.h"
#include "services/corrector/prompt/note.h"

namespace memshift {
namespace {

constexpr std::string_view kAnyWords = "*";  // No print has an odd length.

// Takes a length, a colon and that many bytes off the text.
std::string_view TakeSized(std::string_view& text) {
  size_t size = 0;
  const char* const start = std::from_chars(text.data(), text.data() + text.size(), size).ptr + 1;
  text.remove_prefix(start + size - text.data());
  return {start, size};
}

struct TagFields {
  explicit TagFields(std::string_view tag) : words(tag) {
    TakeSized(words);  // the tenant
    is_of_space = words.starts_with('s');
    words.remove_prefix(1);
    owner = TakeSized(words);
    id = TakeSized(words);
  }

  bool is_of_space;
  std::string_view owner;
  std::string_view id;
  std::string_view words;
};

}  // namespace

std::string MakeTag(const std::string& tenant, const v1::Owner& owner, const std::string& id,
                    std::string_view words) {
  return ScopedName(tenant, owner, std::to_string(id.size()) + ':' + id).append(words);
}

std::string LearnedTag(const std::string& tenant, const v1::Owner& owner) {
  return MakeTag(tenant, owner, "", kAnyWords);
}

bool LinkToTags(std::span<const std::string> tags, v1::ChunkHeader& header) {
  std::set<std::string_view> hashes;
  for (const std::string& tag : tags) {
    const auto [is_of_space, owner, id, words] = TagFields(tag);
    if (words == kAnyWords) return false;
    for (size_t at = 0; at < words.size(); at += 2) hashes.insert(words.substr(at, 2));
    if (id.empty()) continue;
    v1::NoteLink& link = *header.add_attended();
    link.set_id(std::string(id));
    *(is_of_space ? link.mutable_owner()->mutable_space() : link.mutable_owner()->mutable_user()) =
        owner;
  }
  for (const std::string_view hash : hashes) header.mutable_words()->append(hash);
  return header.words().size() <= UINT16_MAX;
}

TagTest TagsWithdrawnBy(const v1::NoteEvent& event) {
  const auto passes =
      [event, own = ScopedName(event.tenant(), event.owner(), "")](const std::string& tag) {
        const auto [is_of_space, owner, id, words] = TagFields(tag);
        const bool is_anonymous = owner.empty();
        const bool is_own = tag.starts_with(own);
        const bool is_brought = id.empty() || !words.empty();
        const bool may_know = is_brought && (is_own || is_anonymous || event.owner().has_space());
        if (event.kind() == v1::NoteEvent::KIND_ERASED) return is_own || may_know;
        return (is_own && id == event.id()) ||
               (may_know && (words == kAnyWords || MayQuote(words, event.words())));
      };
  return {std::to_string(event.tenant().size()) + ':' + event.tenant(), passes};
}

}  // namespace memshift
