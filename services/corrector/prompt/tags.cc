#include "services/corrector/prompt/tags.h"

#include <charconv>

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

}  // namespace

std::string MakeTag(const std::string& tenant, const v1::Owner& owner, const std::string& id,
                    std::string_view words) {
  return ScopedName(tenant, owner, std::to_string(id.size()) + ':' + id).append(words);
}

std::string LearnedTag(const std::string& tenant, const v1::Owner& owner) {
  return MakeTag(tenant, owner, "", kAnyWords);
}

TagTest TagsWithdrawnBy(const v1::NoteEvent& event) {
  const auto passes =
      [event, own = ScopedName(event.tenant(), event.owner(), "")](const std::string& tag) {
        std::string_view words = tag;
        TakeSized(words);        // the tenant
        words.remove_prefix(1);  // whether the owner is a user or a space
        const bool is_anonymous = TakeSized(words).empty();
        const std::string_view id = TakeSized(words);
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
