memshift_library(kv memshift_base absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::synchronization absl::time)
