memshift_library(model memshift_hub memshift_kernels memshift_kv memshift_text
                 absl::random_random ggml nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX PkgConfig::xxhash)
