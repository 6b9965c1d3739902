memshift_library(schedule memshift_model absl::cleanup absl::flat_hash_set)
