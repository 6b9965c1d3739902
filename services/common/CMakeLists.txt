memshift_library(services_common memshift_client memshift_proto memshift_reuse memshift_schedule absl::strings
                 CURL::libcurl gRPC::grpc++_reflection OpenSSL::SSL PkgConfig::xxhash prometheus-cpp::core spdlog::spdlog)
if(TARGET absl::log_initialize)
  target_link_libraries(memshift_services_common PRIVATE absl::log_globals absl::log_initialize absl::log_sink_registry)
endif()
target_include_directories(memshift_services_common SYSTEM PRIVATE ${BOOST_FOLDER}/include)
# Beast is slow to compile and to lint, and nothing else needs it.
set_source_files_properties(http_host.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS -O1)

# gRPC's health service comes without the descriptor that grpcurl and ghz ask reflection for.
find_path(GRPC_PROTO_FOLDER grpc/health/v1/health.proto PATHS /usr/share/grpc-proto)
if(NOT GRPC_PROTO_FOLDER)
  message(NOTICE "Without grpc-proto, reflection cannot describe the health service.")
  return()
endif()
add_custom_command(
  OUTPUT grpc/health/v1/health.pb.cc
  COMMAND protobuf::protoc -I ${GRPC_PROTO_FOLDER} --cpp_out . grpc/health/v1/health.proto)
add_library(health_descriptor OBJECT grpc/health/v1/health.pb.cc)
target_include_directories(health_descriptor SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(health_descriptor PRIVATE protobuf::libprotobuf)
add_dependencies(memshift_services_common health_descriptor)
target_link_libraries(memshift_services_common INTERFACE $<TARGET_OBJECTS:health_descriptor>)
