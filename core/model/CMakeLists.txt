memshift_library(model memshift_hub memshift_kernels memshift_kv memshift_text
                 nlohmann_json::nlohmann_json PkgConfig::xxhash)
