memshift_library(kv memshift_base absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::synchronization absl::time)
set_source_files_properties(codec.cc PROPERTIES COMPILE_OPTIONS "-O3;-fopenmp-simd;-fno-trapping-math")
