memshift_library(client memshift_base memshift_proto absl::strings PkgConfig::utf8proc)
