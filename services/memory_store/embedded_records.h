#pragma once

#include "services/memory_store/records.h"

namespace rocksdb {
class Env;
}

namespace memshift {

struct EmbeddedOptions {
  std::string path;
  bool compress = true;
  rocksdb::Env* env = nullptr;  // Null is the real disk.
  // The changes of one note come in order.
  OnChange on_change = [](const v1::NoteEvent&) {};
};

// Records in a RocksDB of this process, which is created if it is missing.
absl::StatusOr<std::unique_ptr<Records>> OpenEmbeddedRecords(const EmbeddedOptions& options);

// Hands on all rows, in batches of a few megabytes.
absl::Status ForEachBatch(const RowReader& rows,
                          const std::function<absl::Status(rocksdb::WriteBatch&)>& take);

}  // namespace memshift
