#pragma once

#include "services/memory_store/records/records.h"

namespace rocksdb {
class Env;
}

namespace memshift {

struct EmbeddedOptions {
  std::string path;
  bool compress = true;
  rocksdb::Env* env = nullptr;  // Null is the real disk.
  bool read_only = false;       // It then changes no file.
  bool accepts_loss = false;    // It keeps the writes before a damaged log's first bad byte.
  // The changes of one note come in order.
  OnChange on_change = [](const v1::NoteEvent&) {};
};

// Records in a RocksDB of this process, which is created if it is missing. If writes that were
// acknowledged cannot be read back, it names the files, and leaves them as they are.
absl::StatusOr<std::unique_ptr<Records>> OpenEmbeddedRecords(const EmbeddedOptions& options);

}  // namespace memshift
