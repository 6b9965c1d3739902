#include "services/memory_store/notes/validation.h"

#include <google/protobuf/util/time_util.h>

#include <nlohmann/json.hpp>

#include "base/status.h"
#include "proto/limits.h"
#include "services/memory_store/records/note_format.h"

namespace memshift {
namespace {

absl::Status CheckSize(const char* field, const std::string& value, size_t most) {
  if (value.empty()) return InvalidArgument("the {} is empty", field);
  if (value.size() <= most) return absl::OkStatus();
  return InvalidArgument("the {} has {} bytes; the limit is {}", field, value.size(), most);
}

absl::Status CheckTime(const char* field, const google::protobuf::Timestamp& time) {
  using google::protobuf::util::TimeUtil;
  if (time.seconds() < TimeUtil::kTimestampMinSeconds ||
      time.seconds() > TimeUtil::kTimestampMaxSeconds || time.nanos() < 0 ||
      time.nanos() > 999'999'999) {
    return InvalidArgument("the {} is not a time in the years 1 to 9999", field);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status NoSuchNote(const v1::Owner& owner, const std::string& id) {
  return owner.has_space() ? NotFound("space '{}' has no note '{}'", owner.space(), id)
                           : NotFound("user '{}' has no note '{}'", owner.user(), id);
}

absl::Status CheckOwner(const v1::Owner& owner) {
  if (owner.has_user()) return CheckSize("user", owner.user(), kMaxNameBytes);
  if (owner.has_space()) return CheckSize("space", owner.space(), kMaxNameBytes);
  return InvalidArgument("no owner: name a user or a space");
}

absl::Status CheckNoteName(const v1::Owner& owner, const std::string& id) {
  RETURN_IF_ERROR(CheckOwner(owner));
  return CheckSize("id", id, kMaxNameBytes);
}

absl::Status PrepareNote(v1::Memory& note) {
  RETURN_IF_ERROR(CheckOwner(note.owner()));
  if (!note.id().empty()) RETURN_IF_ERROR(CheckSize("id", note.id(), kMaxNameBytes));
  RETURN_IF_ERROR(CheckSize("text", note.text(), kMaxTextBytes));
  RETURN_IF_ERROR(CheckTime("create_time", note.create_time()));
  RETURN_IF_ERROR(CheckTime("update_time", note.update_time()));
  RETURN_IF_ERROR(CheckTime("expire_time", note.expire_time()));
  if (HasExpired(note)) return InvalidArgument("the expire_time has passed");
  if (!note.metadata().empty()) {
    ASSIGN_OR_RETURN(*note.mutable_metadata(), CompactMetadata(note.metadata()));
  }
  note.DiscardUnknownFields();  // They would be stored, outside every limit.
  return absl::OkStatus();
}

absl::StatusOr<std::string> CompactMetadata(const std::string& json) {
  RETURN_IF_ERROR(CheckSize("metadata", json, kMaxMetadataBytes));
  std::string compact;
  bool quoted = false;
  bool escaped = false;
  for (const char c : json) {
    if (quoted || (c != ' ' && c != '\t' && c != '\n' && c != '\r')) compact += c;
    if (c == '"' && !escaped) quoted = !quoted;
    escaped = c == '\\' && !escaped;
  }
  // The parser takes a zero byte for the end of its input.
  if (!compact.starts_with('{') || json.find('\0') != std::string::npos ||
      !nlohmann::json::accept(json)) {
    return InvalidArgument("the metadata is not a JSON object");
  }
  return compact;
}

}  // namespace memshift
