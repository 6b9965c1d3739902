memshift_library(model memshift_hub memshift_kernels memshift_kv memshift_text
                 absl::random_random ggml nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX PkgConfig::xxhash)
set_source_files_properties(weights/scale_search.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
