memshift_library(services_common memshift_client memshift_proto memshift_text absl::strings
                 gRPC::grpc++_reflection PkgConfig::httplib PkgConfig::xxhash prometheus-cpp::core spdlog::spdlog)
