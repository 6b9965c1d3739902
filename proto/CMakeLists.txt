get_target_property(protobuf_includes protobuf::libprotobuf INTERFACE_INCLUDE_DIRECTORIES)
find_program(GRPC_PLUGIN grpc_cpp_plugin REQUIRED) # that of this machine, also for another's build
file(GLOB protos CONFIGURE_DEPENDS memshift/v1/*.proto)
foreach(proto ${protos})
  cmake_path(GET proto STEM stem)
  set(base ${CMAKE_CURRENT_BINARY_DIR}/memshift/v1/${stem})
  add_custom_command(
    OUTPUT ${base}.pb.cc ${base}.pb.h ${base}.grpc.pb.cc ${base}.grpc.pb.h
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} -I ${protobuf_includes}
            --cpp_out ${CMAKE_CURRENT_BINARY_DIR} --grpc_out ${CMAKE_CURRENT_BINARY_DIR}
            --plugin=protoc-gen-grpc=${GRPC_PLUGIN} ${proto}
    DEPENDS ${protos})
  list(APPEND generated ${base}.pb.cc ${base}.grpc.pb.cc)
  set_source_files_properties(${base}.pb.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # protoc repeats its static names.
endforeach()

add_library(memshift_proto STATIC ${generated})
target_include_directories(memshift_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(memshift_proto PUBLIC gRPC::grpc++ protobuf::libprotobuf)
