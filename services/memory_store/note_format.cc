#include "services/memory_store/note_format.h"

#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "base/sha256.h"
#include "services/memory_store/bytes.h"
#include "services/memory_store/keys.h"

namespace memshift {
namespace {

constexpr uint8_t kNoteVersion = 1;
constexpr uint8_t kTokenVersion = 1;

}  // namespace

std::string EncodeNote(v1::Memory note) {
  note.clear_owner();
  note.clear_id();
  std::string value(1, kNoteVersion);
  note.AppendToString(&value);
  return value;
}

absl::StatusOr<v1::Memory> DecodeNote(std::string_view value, const v1::Owner& owner,
                                      std::string_view id) {
  ByteReader reader(value);
  RETURN_IF_ERROR(CheckVersion("a stored note", reader.Integer<uint8_t>(), kNoteVersion));
  v1::Memory note;
  if (!note.ParseFromArray(reader.rest().data(), reader.rest().size())) {
    return DataLoss("a stored note is damaged");
  }
  *note.mutable_owner() = owner;
  note.set_id(std::string(id));
  return note;
}

std::string NoteEtag(const v1::Memory& note) {
  FieldHasher hasher;
  hasher.Add(note.text()).Add(note.metadata());
  if (note.has_expire_time()) hasher.Add(note.expire_time().SerializeAsString());
  return absl::BytesToHexString(hasher.Finish().substr(0, 12));
}

bool HasExpired(const v1::Memory& note) {
  const google::protobuf::Timestamp& time = note.expire_time();
  return note.has_expire_time() &&
         absl::FromUnixSeconds(time.seconds()) + absl::Nanoseconds(time.nanos()) <= absl::Now();
}

std::string EncodePageToken(const std::string& owner_prefix, std::string_view id) {
  std::string bytes(1, kTokenVersion);
  AppendInteger(bytes, Checksum(NoteKey(owner_prefix, id)));
  return absl::WebSafeBase64Escape(bytes.append(id));
}

absl::StatusOr<std::string> DecodePageToken(const std::string& owner_prefix,
                                            const std::string& token) {
  if (token.empty()) return std::string();
  std::string bytes;
  if (absl::WebSafeBase64Unescape(token, &bytes)) {
    ByteReader reader(bytes);
    const auto version = reader.Integer<uint8_t>();
    const auto checksum = reader.Integer<uint64_t>();
    if (version == kTokenVersion && checksum == Checksum(NoteKey(owner_prefix, reader.rest()))) {
      return std::string(reader.rest());
    }
  }
  return InvalidArgument("the page token is not from a listing of this owner");
}

}  // namespace memshift
