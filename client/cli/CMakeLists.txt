memshift_library(cli memshift_client memshift_node memshift_quality absl::flat_hash_map CLI11::CLI11
                 nlohmann_json::nlohmann_json ${CSV_LIBRARY})
file(GLOB import_sources CONFIGURE_DEPENDS import/*.cc)
target_sources(memshift_cli PRIVATE ${import_sources})
set_source_files_properties(command.cc PROPERTIES
  COMPILE_DEFINITIONS MEMSHIFT_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0) # Parsing flags is never hot, and CLI11 is slow to optimize.

add_executable(memshift main/main.cc)
target_link_libraries(memshift PRIVATE memshift_cli)
