memshift_library(client memshift_base memshift_proto absl::cleanup absl::strings
                 nlohmann_json::nlohmann_json PkgConfig::httplib PkgConfig::utf8proc)
