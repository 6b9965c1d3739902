#include "services/memory_store/records/note_format.h"

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "base/sha256.h"
#include "core/text/words/stems.h"
#include "services/memory_store/records/bytes.h"
#include "services/memory_store/records/keys.h"

namespace memshift {
namespace {

constexpr uint8_t kNoteVersion = 1;
constexpr uint8_t kSessionVersion = 1;
constexpr uint8_t kContextVersion = 1;
constexpr uint8_t kResponseVersion = 1;
constexpr uint8_t kTokenVersion = 1;

// A note that is a JSON value spells a line end or an accent as an escape, which would join words.
std::string WithoutEscapes(const std::string& text) {
  if (text.find('\\') == text.npos || !nlohmann::json::accept(text) || text.find('\0') != text.npos)
    return text;
  std::string plain;
  for (size_t at = 0; at < text.size();) {
    size_t end = at + 1;
    if (text[at] == '"') {
      while (text[end] != '"') end += text[end] == '\\' ? 2 : 1;
      ++end;
      plain += ' ' +
               nlohmann::json::parse(text.begin() + at, text.begin() + end).get<std::string>() +
               ' ';
    } else {
      plain += text[at];
    }
    at = end;
  }
  return plain;
}

}  // namespace

std::string EncodeNote(v1::Memory note) {
  note.clear_owner();
  note.clear_id();
  return std::string(1, kNoteVersion) + note.SerializeAsString();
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

bool HasExpired(const v1::Memory& note, absl::Time now) {
  const google::protobuf::Timestamp& time = note.expire_time();
  return note.has_expire_time() &&
         absl::FromUnixSeconds(time.seconds()) + absl::Nanoseconds(time.nanos()) <= now;
}

std::map<uint64_t, uint32_t> CountTerms(const std::string& owner_prefix, const std::string& text) {
  const uint64_t seed = Checksum(owner_prefix);
  std::map<uint64_t, uint32_t> counts;
  ForEachWord(WithoutEscapes(text), [&](std::string_view word) { ++counts[Checksum(word, seed)]; });
  return counts;
}

bool HasNewTerms(std::string_view text) {
  return std::ranges::any_of(text,
                             [](char byte) { return byte == '\\' || !absl::ascii_isascii(byte); });
}

std::string EncodeResponse(const v1::StoredResponse& response) {
  return std::string(1, kResponseVersion) + response.SerializeAsString();
}

absl::StatusOr<v1::StoredResponse> DecodeResponse(std::string_view value) {
  ByteReader reader(value);
  RETURN_IF_ERROR(CheckVersion("a stored response", reader.Integer<uint8_t>(), kResponseVersion));
  v1::StoredResponse response;
  if (response.ParseFromArray(reader.rest().data(), reader.rest().size())) return response;
  return DataLoss("a stored response is damaged");
}

std::set<uint64_t> LinksOf(const v1::StoredResponse& response) {
  v1::Owner user;
  user.set_user(response.user());
  std::set<uint64_t> links{LinkTo(ResponseKey(response.id())),
                           LinkTo(OwnerHash(OwnerPrefix(response.tenant(), user)))};
  for (const v1::MemoryName& note : response.notes()) {
    const std::string owner = OwnerPrefix(response.tenant(), note.owner());
    links.insert({LinkTo(OwnerHash(owner)), LinkTo(NoteKey(owner, note.id()))});
  }
  return links;
}

std::string EncodeSession(const v1::SessionRecord& record) {
  return std::string(1, kSessionVersion) + record.SerializeAsString();
}

absl::StatusOr<v1::SessionRecord> DecodeSession(std::string_view value) {
  ByteReader reader(value);
  RETURN_IF_ERROR(CheckVersion("a stored session", reader.Integer<uint8_t>(), kSessionVersion));
  v1::SessionRecord record;
  if (record.ParseFromArray(reader.rest().data(), reader.rest().size())) return record;
  return DataLoss("a stored session is damaged");
}

std::string EncodeContext(const std::string& text) {
  return std::string(1, kContextVersion) + text;
}

absl::StatusOr<std::string> DecodeContext(std::string_view value) {
  ByteReader reader(value);
  RETURN_IF_ERROR(CheckVersion("a stored context", reader.Integer<uint8_t>(), kContextVersion));
  return std::string(reader.rest());
}

absl::Status DecodeRow(std::string_view key, std::string_view value, ExportBatch& batch) {
  if (key.empty()) return DataLoss("a key is damaged");
  const std::string rest(key.substr(1));
  const auto is = [&](const std::string& kind) { return key.starts_with(kind); };
  if (is(NoteKey("", "")) || is(SessionRecordKey("", ""))) {
    const std::optional<NoteName> name = ParseNoteKey(NoteKey("", rest));
    if (!name) return DataLoss("a note's key is damaged");
    if (is(NoteKey("", ""))) {
      ASSIGN_OR_RETURN(batch.notes.emplace_back(Changes::Note{name->tenant}).after,
                       DecodeNote(value, name->owner, name->id));
    } else {
      ASSIGN_OR_RETURN(batch.sessions.emplace_back(Changes::Session{*name}).after,
                       DecodeSession(value));
    }
  } else if (is(ResponseKey(""))) {
    ASSIGN_OR_RETURN(batch.responses.emplace_back(), DecodeResponse(value));
  } else if (is(ReceiptKey(""))) {
    batch.receipts[rest] = value;
  } else if (is(EncodingContextKey(""))) {
    ASSIGN_OR_RETURN(batch.contexts[rest], DecodeContext(value));
  } else if (is(ErasureKey(""))) {
    batch.erasures.push_back({rest, std::string(value)});
  } else {
    return absl::OkStatus();
  }
  return batch.Grew(key.size() + value.size());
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
