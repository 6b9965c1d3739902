memshift_library(memory_store memshift_client memshift_services_common absl::cleanup absl::flat_hash_map absl::random_random
                 absl::synchronization nlohmann_json::nlohmann_json
                 PkgConfig::xxhash RocksDB::rocksdb-shared PkgConfig::pq)
