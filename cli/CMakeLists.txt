memshift_library(cli memshift_eval absl::flat_hash_map CLI11::CLI11 ${CSV_LIBRARY} ${CMARK_LIBRARY})
target_compile_options(memshift_cli PRIVATE -O1)
set_source_files_properties(command.cc PROPERTIES
  COMPILE_DEFINITIONS MEMSHIFT_VERSION="${PROJECT_VERSION}"
  COMPILE_OPTIONS -O0) # Parsing flags is never hot, and CLI11 is slow to optimize.

add_executable(memshift main.cc)
target_link_libraries(memshift PRIVATE memshift_cli)
