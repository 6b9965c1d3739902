memshift_library(services_common memshift_client memshift_proto memshift_text absl::strings
                 gRPC::grpc++_reflection PkgConfig::httplib prometheus-cpp::core spdlog::spdlog)
