#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace memshift {

// All that the store knows of one write of a chunk, but for its parts' bytes.
struct ChunkRecord {
  std::string name;  // As in HeadKey.
  uint64_t generation = 0;
  uint16_t part_count = 0;
  int64_t bytes = 0;                      // Of the parts together.
  std::map<std::string, uint64_t> links;  // A note's key, and the checksum its text had.
  std::string words;                      // as in ChunkHeader
  bool is_untraceable = false;            // It is of format 1, with neither links nor words.

  // What counts against the budget. It includes each row's key and headers, so that tiny chunks
  // cannot outgrow it.
  int64_t charge() const { return bytes + words.size() + (part_count + 1) * row_charge(); }
  int64_t row_charge() const { return 2 * name.size() + 64; }

  // The value of the head row, whose key holds the name and the generation.
  std::string EncodeHead() const;
  absl::Status DecodeHead(std::string_view value);

  bool operator==(const ChunkRecord&) const = default;
};

}  // namespace memshift
