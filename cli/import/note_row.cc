#include "cli/import/note_row.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <span>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "cli/note_json.h"

namespace memshift {
namespace {

using Names = std::initializer_list<std::string_view>;

// As memshift.langgraph has them.
constexpr std::string_view kItemTextNames[] = {"text", "content", "memory", "data"};
constexpr size_t kMostItemMetadataBytes = 60000;

absl::StatusOr<std::string> StringOf(const Field& field) {
  if (!field.value.starts_with('"'))
    return InvalidArgument("{} is not a string", Quoted(field.name));
  return nlohmann::json::parse(field.value).get<std::string>();
}

// Databases export ids as whole numbers.
absl::StatusOr<std::string> NameOf(const Field& field) {
  return field.value.find_first_not_of("-0123456789") == field.value.npos ? field.value
                                                                          : StringOf(field);
}

// CSV, and some databases, hold an object or a list as a string.
std::string Unwrapped(const Field& field, char opening) {
  std::string inner = StringOf(field).value_or("");
  const bool is_json =
      inner.starts_with(opening) && inner.find('\0') == inner.npos && nlohmann::json::accept(inner);
  return is_json ? inner : field.value;
}

class RowReading {
 public:
  RowReading(const Fields& fields, const RowConventions& conventions)
      : fields_(fields), conventions_(conventions) {}

  absl::StatusOr<NoteRow> Read() {
    for (const Field& field : fields_) {
      if (field.value != "null" && !unread_.emplace(PlainName(field.name), &field).second) {
        return InvalidArgument("the row has {} twice", Quoted(PlainName(field.name)));
      }
    }
    RETURN_IF_ERROR(ReadTime(Take({"create_time", "created_at", "timestamp"}),
                             &v1::Memory::mutable_create_time));
    RETURN_IF_ERROR(
        ReadTime(Take({"update_time", "updated_at"}), &v1::Memory::mutable_update_time));
    RETURN_IF_ERROR(ReadExpiry());
    const bool is_item =
        unread_.contains("namespace") && unread_.contains("key") && unread_.contains("value");
    RETURN_IF_ERROR(is_item ? ReadLangGraphItem() : ReadNote());
    return std::move(row_);
  }

 private:
  const Field* Take(std::span<const std::string_view> names) {
    for (const std::string_view name : names) {
      if (const auto taken = unread_.extract(std::string(name))) return taken.mapped();
    }
    return nullptr;
  }
  const Field* Take(Names names) { return Take(std::span(names.begin(), names.size())); }

  // mem0's TypeScript SDK leaves the date among the metadata.
  absl::Status ReadExpiry() {
    const Field* field = Take({"expire_time", "expires_at", "expiration_date"});
    Fields metadata;
    if (field == nullptr && unread_.contains("memory") && unread_.contains("metadata")) {
      metadata = SplitJsonObject(Unwrapped(*unread_["metadata"], '{')).value_or(Fields());
    }
    for (const Field& own : metadata) {
      if (PlainName(own.name) == "expiration_date" && own.value != "null") field = &own;
    }
    return ReadTime(field, &v1::Memory::mutable_expire_time);
  }

  absl::Status ReadTime(const Field* field, google::protobuf::Timestamp* (v1::Memory::*place)()) {
    if (field == nullptr || field->value == R"("")") return absl::OkStatus();
    const auto read = ParseWrittenTime(StringOf(*field).value_or(field->value), conventions_.times);
    if (!read.ok()) return InvalidArgument("{} {}", Quoted(field->name), Message(read.status()));
    absl::Time time = read->time;
    if (read->is_whole_day && place == &v1::Memory::mutable_expire_time) {
      const absl::TimeZone& zone = conventions_.times.zone;  // A note lasts through its last day.
      time = absl::FromCivil(absl::ToCivilDay(time, zone) + 1, zone);
    }
    const timespec parts = absl::ToTimespec(time);
    (row_.note.*place)()->set_seconds(parts.tv_sec);
    (row_.note.*place)()->set_nanos(parts.tv_nsec);
    row_.lacks_zone |= !read->has_zone;
    return absl::OkStatus();
  }

  absl::Status ReadNote() {
    v1::Memory& note = row_.note;
    const std::string chosen = PlainName(conventions_.text_field);
    const Field* const text = chosen.empty() ? Take(std::span(kTextNames)) : Take({chosen});
    if (text == nullptr)
      return InvalidArgument("the row has no {}", Quoted(chosen.empty() ? "text" : chosen));
    ASSIGN_OR_RETURN(*note.mutable_text(), StringOf(*text));
    if (const Field* id = Take({"id"})) {
      ASSIGN_OR_RETURN(*note.mutable_id(), NameOf(*id));
    }
    if (const Field* space = Take({"space"})) {
      if (unread_.contains("user")) return InvalidArgument("the row names both a user and a space");
      ASSIGN_OR_RETURN(*note.mutable_owner()->mutable_space(), NameOf(*space));
    } else if (const Field* user = Take({"user", "user_id"})) {
      ASSIGN_OR_RETURN(*note.mutable_owner()->mutable_user(), NameOf(*user));
    }
    // Ours and mem0's, which follow from the rest.
    Take({"etag"});
    if (PlainName(text->name) == "memory") Take({"hash"});
    return ReadMetadata();
  }

  absl::Status ReadMetadata() {
    if (const Field* metadata = Take({"metadata"}))
      row_.note.set_metadata(Unwrapped(*metadata, '{'));
    if (unread_.empty()) return absl::OkStatus();
    auto all = SplitJsonObject(row_.note.metadata().empty() ? "{}" : row_.note.metadata());
    if (!all.ok()) return InvalidArgument("the metadata is not a JSON object");
    std::map<std::string, std::string> own;
    for (const auto& [name, value] : *all) own[name] = value;
    for (const auto& [name, field] : unread_) {
      const bool is_list =
          name == "keywords" || name == "tags" || name == "links" || name == "categories";
      const std::string value = is_list ? Unwrapped(*field, '[') : field->value;
      if (!own.contains(name)) {
        all->push_back({name, value});
      } else if (own[name] != value) {
        return InvalidArgument("the row and its metadata differ in {}", Quoted(name));
      }
    }
    row_.note.set_metadata(JoinJsonObject(*all));
    return absl::OkStatus();
  }

  absl::Status ReadLangGraphItem() {
    ASSIGN_OR_RETURN(const std::vector<std::string> labels, ReadNamespace(*Take({"namespace"})));
    ASSIGN_OR_RETURN(const std::string key, NameOf(*Take({"key"})));
    row_.note.set_id(absl::StrJoin(labels, ".") + ".." + key);
    if (const auto segment = conventions_.user_segment) {
      row_.note.mutable_owner()->set_user(*segment < labels.size() ? labels[*segment]
                                                                   : absl::StrJoin(labels, "."));
    }
    std::string space = "langgraph";
    for (const std::string& label : labels) {
      v1::Memory& branch = row_.branches.emplace_back();
      branch.mutable_owner()->set_space(space);
      branch.set_id(label);
      branch.set_text(label);
      space += "." + label;
    }
    return ReadItemValue(Unwrapped(*Take({"value"}), '{'));
  }

  static absl::StatusOr<std::vector<std::string>> ReadNamespace(const Field& field) {
    constexpr size_t kLongestNamespace = 2048;
    const auto value =
        nlohmann::json::parse(Unwrapped(field, '[').substr(0, kLongestNamespace), nullptr, false);
    std::vector<std::string> labels;
    if (value.is_string()) labels = absl::StrSplit(value.get<std::string>(), '.');
    for (size_t i = 0; value.is_array() && i < value.size(); ++i) {
      labels.push_back(value[i].is_string() ? value[i].get<std::string>() : "");
    }
    const auto is_label = [](const std::string& text) {
      return !text.empty() && text.find('.') == text.npos;
    };
    if (!labels.empty() && std::ranges::all_of(labels, is_label)) return labels;
    return InvalidArgument(R"("namespace" is not a list of labels without dots)");
  }

  absl::Status ReadItemValue(const std::string& value) {
    auto fields = SplitJsonObject(value);
    if (!fields.ok()) return InvalidArgument(R"("value" is not an object)");
    const std::string_view chosen = conventions_.text_field;
    for (const std::string_view name : chosen.empty()
                                           ? std::span<const std::string_view>(kItemTextNames)
                                           : std::span<const std::string_view>(&chosen, 1)) {
      const auto found = std::ranges::find(*fields, name, &Field::name);
      const std::string text = found == fields->end() ? "" : StringOf(*found).value_or("");
      if (text.empty()) continue;
      fields->erase(found);
      const std::string rest = JoinJsonObject(*fields);
      if (rest.size() > kMostItemMetadataBytes) break;
      row_.note.set_text(text);
      row_.note.set_metadata(fmt::format(R"({{"langgraph":1,"field":{},"rest":{}}})",
                                         Quoted(std::string(name)), rest));
      return absl::OkStatus();
    }
    row_.note.set_text(value);
    row_.note.set_metadata(R"({"langgraph":1})");
    return absl::OkStatus();
  }

  const Fields& fields_;
  const RowConventions& conventions_;
  std::map<std::string, const Field*> unread_;  // by plain name
  NoteRow row_;
};

}  // namespace

absl::StatusOr<NoteRow> ReadNoteRow(const Fields& fields, const RowConventions& conventions) {
  return RowReading(fields, conventions).Read();
}

}  // namespace memshift
