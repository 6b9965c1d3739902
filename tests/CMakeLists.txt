find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

memshift_test(base memshift_base)
memshift_test(core/hub memshift_hub PkgConfig::httplib)
memshift_test(core/text memshift_text)

add_executable(text_probe reference/text_probe.cc)
set_target_properties(text_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_compile_options(text_probe PRIVATE -O1)
target_link_libraries(text_probe PRIVATE memshift_hub memshift_text)
memshift_test(services/memory_store memshift_memory_store memshift_client)
memshift_test(client/cli memshift_cli)
