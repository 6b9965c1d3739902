#include "services/memory_store/langgraph_labels.h"

#include <map>
#include <set>

#include "absl/strings/str_split.h"
#include "client/cpp/memory_client.h"
#include "services/memory_store/bytes.h"
#include "services/memory_store/keys.h"
#include "services/memory_store/note_format.h"

namespace memshift {
namespace {

constexpr std::string_view kLabelSpaces = "langgraph.";

// By namespace, which is its labels joined with dots.
absl::StatusOr<std::map<std::string, v1::Memory>> ReadLabels(const RowReader& rows,
                                                             const std::string& tenant) {
  std::string spaces = NoteKey(OwnerPrefix(tenant, SpaceOwner("")), "");
  spaces.resize(spaces.size() - sizeof(uint16_t));
  std::map<std::string, v1::Memory> labels;
  const auto take = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
    ByteReader name(key);
    const std::string space(name.Sized());
    if (!(space + ".").starts_with(kLabelSpaces)) return true;
    ASSIGN_OR_RETURN(v1::Memory note, DecodeNote(value, SpaceOwner(space), name.rest()));
    const std::string path = (space + "." + note.id()).substr(kLabelSpaces.size());
    if (note.text() == note.id()) labels[path] = std::move(note);
    return true;
  };
  RETURN_IF_ERROR(rows.Scan(spaces, "", take));
  return labels;
}

// An item's user is its whole namespace, or one label of it.
std::vector<std::string> PossibleUsers(const std::string& path) {
  std::vector<std::string> users = absl::StrSplit(path, '.');
  users.push_back(path);
  return users;
}

std::string ParentOf(const std::string& path) {
  const size_t dot = path.rfind('.');
  return dot == path.npos ? "" : path.substr(0, dot);
}

}  // namespace

absl::StatusOr<std::vector<v1::Memory>> LabelsOnlyOf(const RowReader& rows,
                                                     const std::string& tenant,
                                                     const v1::Owner& owner) {
  std::vector<v1::Memory> unused;
  if (!owner.has_user()) return unused;
  ASSIGN_OR_RETURN(auto labels, ReadLabels(rows, tenant));
  std::set<std::string> theirs;
  std::set<std::string> in_use;
  // A namespace sorts before those below it, so this meets them first.
  for (auto label = labels.rbegin(); label != labels.rend(); ++label) {
    const std::string& path = label->first;
    const std::vector<std::string> users = PossibleUsers(path);
    const bool is_theirs = theirs.contains(path) || std::ranges::count(users, owner.user()) > 0;
    bool is_used = !is_theirs || in_use.contains(path);
    for (const std::string& user : users) {
      if (is_used || user == owner.user()) continue;
      RETURN_IF_ERROR(rows.Scan(NoteKey(OwnerPrefix(tenant, UserOwner(user)), path + ".."), "",
                                [&](std::string_view, std::string_view) {
                                  is_used = true;
                                  return false;
                                }));
    }
    (is_used ? in_use : theirs).insert(ParentOf(path));
    if (!is_used) unused.push_back(std::move(label->second));
  }
  return unused;
}

}  // namespace memshift
