memshift_library(client memshift_base memshift_proto absl::cleanup absl::strings
                 nlohmann_json::nlohmann_json CURL::libcurl PkgConfig::utf8proc)
target_compile_features(memshift_client INTERFACE cxx_std_20)
add_library(memshift::client ALIAS memshift_client)
