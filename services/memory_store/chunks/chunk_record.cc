#include "services/memory_store/chunks/chunk_record.h"

#include "proto/limits.h"
#include "services/memory_store/records/bytes.h"

namespace memshift {

constexpr uint8_t kChunkVersion = 2;

std::string ChunkRecord::EncodeHead() const {
  std::string value(1, kChunkVersion);
  AppendInteger(value, part_count);
  AppendInteger(value, bytes);
  AppendSized(value, words);
  for (const auto& [note_key, checksum] : links) {
    AppendSized(value, note_key);
    AppendInteger(value, checksum);
  }
  return value;
}

absl::Status ChunkRecord::DecodeHead(std::string_view value) {
  ByteReader reader(value);
  const auto version = reader.Integer<uint8_t>();
  RETURN_IF_ERROR(CheckVersion("a stored chunk", version, kChunkVersion));
  part_count = reader.Integer<uint16_t>();
  bytes = reader.Integer<int64_t>();
  if (version > 1) words = reader.Sized();
  is_untraceable = version == 1 && reader.rest().empty();
  while (!reader.rest().empty()) {
    const std::string note_key(reader.Sized());
    links[note_key] = reader.Integer<uint64_t>();
  }
  if (!reader.ok() || part_count < 1 || part_count > kMaxChunkParts || bytes < 0 ||
      bytes > kMaxChunkBytes) {
    return DataLoss("a stored chunk is damaged");
  }
  return absl::OkStatus();
}

}  // namespace memshift
