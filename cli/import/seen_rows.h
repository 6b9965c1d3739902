#pragma once

#include <memory>
#include <optional>

#include "base/temp_folder.h"
#include "cli/import/record.h"
#include "memshift/v1/memory.pb.h"
#include "services/memory_store/files/database.h"

namespace memshift {

// The ids that an import has read. They are hashes in a scratch database, so that memory stays
// flat.
class SeenRows {
 public:
  static absl::StatusOr<SeenRows> Create();

  // Where an earlier row gave this note's id other content, if one did.
  absl::StatusOr<std::optional<RowPlace>> Add(const v1::Memory& note, const RowPlace& place);

 private:
  std::unique_ptr<TempFolder> folder_;
  std::shared_ptr<rocksdb::DB> db_;
};

}  // namespace memshift
