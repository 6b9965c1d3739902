#include "cli/import/seen_rows.h"

#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include "base/sha256.h"
#include "services/memory_store/records/bytes.h"
#include "services/memory_store/records/keys.h"

namespace memshift {

absl::StatusOr<SeenRows> SeenRows::Create() {
  rocksdb::BlockBasedTableOptions table;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.no_block_cache = true;
  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.write_buffer_size = 2 << 20;
  options.target_file_size_base = 4 << 20;
  options.compression = rocksdb::kNoCompression;
  options.avoid_flush_during_shutdown = true;
  SeenRows seen;
  ASSIGN_OR_RETURN(seen.folder_, TempFolder::Create());
  ASSIGN_OR_RETURN(seen.db_, OpenDatabase(seen.folder_->path(), options));
  return seen;
}

absl::StatusOr<std::optional<RowPlace>> SeenRows::Add(const v1::Memory& note,
                                                      const RowPlace& place) {
  const std::string key =
      FieldHasher().Add(NoteKey(OwnerPrefix("", note.owner()), note.id())).Finish().substr(0, 16);
  const uint64_t content = Checksum(note.SerializeAsString());
  ASSIGN_OR_RETURN(const auto earlier, RowReader(db_).Get(key));
  if (earlier) {
    ByteReader reader(*earlier);
    if (reader.Integer<uint64_t>() == content) return std::nullopt;
    return RowPlace{reader.Integer<int64_t>(), reader.Integer<int64_t>(),
                    std::string(reader.rest())};
  }
  std::string value;
  AppendInteger(value, content);
  AppendInteger(value, place.line);
  AppendInteger(value, place.item);
  value += place.file;
  rocksdb::WriteOptions options;
  options.disableWAL = true;
  RETURN_IF_ERROR(Annotate(FromRocks(db_->Put(options, key, value)), folder_->path()));
  return std::nullopt;
}

}  // namespace memshift
