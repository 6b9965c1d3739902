# What is installed, as three Debian packages: the server, its CUDA back end and the C++ client.
include(CMakePackageConfigHelpers)

install(TARGETS memshift DESTINATION bin COMPONENT server)
install(FILES LICENSE DESTINATION share/doc/memshift RENAME copyright COMPONENT server)
install(FILES ${llama}/LICENSE DESTINATION share/doc/memshift/llama.cpp COMPONENT server)
install(FILES ${XGRAMMAR_FOLDER}/LICENSE ${XGRAMMAR_FOLDER}/NOTICE
        DESTINATION share/doc/memshift/xgrammar COMPONENT server)
if(MEMSHIFT_CUDA)
  install(TARGETS memshift_cuda DESTINATION lib COMPONENT cuda)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME dev)
foreach(library base client proto)
  set_target_properties(memshift_${library} PROPERTIES EXPORT_NAME ${library})
  install(TARGETS memshift_${library} EXPORT memshiftTargets INCLUDES DESTINATION include/memshift)
endforeach()
install(EXPORT memshiftTargets NAMESPACE memshift:: DESTINATION lib/cmake/memshift)
write_basic_package_version_file(memshiftConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/memshiftConfig.cmake cmake/ClientDependencies.cmake
        ${PROJECT_BINARY_DIR}/memshiftConfigVersion.cmake DESTINATION lib/cmake/memshift)
foreach(header base/interrupt.h base/request_scope.h client/cpp/chat_client.h
        client/cpp/corrector_client.h client/cpp/endpoint.h client/cpp/memory_client.h
        client/cpp/rpc.h client/cpp/session_client.h proto/limits.h)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header} DESTINATION include/memshift/${folder})
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/proto/memshift proto/memshift DESTINATION include/memshift
        FILES_MATCHING PATTERN *.h PATTERN *.proto)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT memshift)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "A KV-cache tier for the memory of LLM agents")
set(CPACK_PACKAGE_DESCRIPTION "It stores each note's KV once, and repairs it for any prompt.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_SERVER_PACKAGE_NAME memshift)
set(CPACK_DEBIAN_SERVER_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_SERVER_PACKAGE_DEPENDS ca-certificates)
set(CPACK_DEBIAN_CUDA_PACKAGE_DEPENDS "memshift (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_DEV_PACKAGE_DEPENDS "libabsl-dev, libcurl4-openssl-dev, libfmt-dev, libgrpc++-dev, \
libprotobuf-dev, libssl-dev, libutf8proc-dev, nlohmann-json3-dev, pkg-config, protobuf-compiler-grpc")
include(CPack)
