memshift_library(memory_store memshift_client memshift_services_common absl::cleanup absl::flat_hash_map absl::random_random
                 absl::synchronization nlohmann_json::nlohmann_json
                 PkgConfig::xxhash RocksDB::rocksdb-shared PkgConfig::pq)
file(GLOB postgres_sources CONFIGURE_DEPENDS postgres/*.cc)
target_sources(memshift_memory_store PRIVATE ${postgres_sources})
