#include "services/memory_store/notes/langgraph_labels.h"

#include <map>
#include <set>

#include "absl/strings/str_split.h"
#include "client/cpp/memory_client.h"

namespace memshift {
namespace {

constexpr std::string_view kLabelSpaces = "langgraph.";

// By namespace, which is its labels joined with dots.
absl::StatusOr<std::map<std::string, v1::Memory>> ReadLabels(const RecordReader& records,
                                                             const std::string& tenant) {
  std::map<std::string, v1::Memory> labels;
  ASSIGN_OR_RETURN(const std::vector<OwnerName> spaces, records.Spaces(tenant));
  for (const OwnerName& space : spaces) {
    const std::string start = space.owner.space() + ".";
    if (!start.starts_with(kLabelSpaces)) continue;
    RETURN_IF_ERROR(records.ListNotes({tenant, space.owner}, [&](const v1::Memory& note) {
      if (note.text() == note.id()) labels[(start + note.id()).substr(kLabelSpaces.size())] = note;
      return true;
    }));
  }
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

absl::StatusOr<std::vector<v1::Memory>> LabelsOnlyOf(const RecordReader& records,
                                                     const std::string& tenant,
                                                     const v1::Owner& owner) {
  std::vector<v1::Memory> unused;
  if (!owner.has_user()) return unused;
  ASSIGN_OR_RETURN(auto labels, ReadLabels(records, tenant));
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
      RETURN_IF_ERROR(
          records.ListNotes({tenant, UserOwner(user), path + ".."}, [&](const v1::Memory& item) {
            is_used = item.id().starts_with(path + "..");
            return false;
          }));
    }
    (is_used ? in_use : theirs).insert(ParentOf(path));
    if (!is_used) unused.push_back(std::move(label->second));
  }
  return unused;
}

}  // namespace memshift
