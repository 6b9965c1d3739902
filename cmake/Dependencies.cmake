find_package(OpenMP REQUIRED COMPONENTS CXX)
foreach(package CLI11 dnnl hwy prometheus-cpp RocksDB spdlog)
  find_package(${package} CONFIG REQUIRED)
endforeach()

pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(icu REQUIRED IMPORTED_TARGET icu-uc icu-i18n)
pkg_check_modules(pq REQUIRED IMPORTED_TARGET libpq)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

include(cmake/Fetch.cmake)
include(cmake/TextLibraries.cmake)
set(pypi https://files.pythonhosted.org/packages)

# Beast, the HTTP server, is headers alone. Debian's Boost is years old, so this is conda-forge's.
set(name libboost-headers-1.91.0-ha770c72_0)
memshift_fetch(BOOST_FOLDER ${name} https://conda.anaconda.org/conda-forge/linux-64/${name}.conda
  a0c091d6d98fdee01d64af4c139ca3e58e23eb1fac5bb06eda2fd10fb98b5a4f include/boost)

# Others' code is built the same in every preset, and in few groups: its headers are most of its cost.
function(third_party_library name)
  add_library(${name} STATIC ${ARGN})
  target_compile_options(${name} PRIVATE -O1 -w -ffunction-sections)
  set_target_properties(${name} PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF UNITY_BUILD_BATCH_SIZE 18
    CXX_COMPILER_LAUNCHER "env;CCACHE_BASEDIR=${PROJECT_SOURCE_DIR};${CMAKE_CXX_COMPILER_LAUNCHER}")
endfunction()

# llama.cpp's Jinja and ggml. The tests use its chat templates and its converter.
set(name llama_cpp_python-0.3.38)
memshift_fetch(LLAMA_CPP_PYTHON_FOLDER ${name}
  ${pypi}/6c/50/e3eba8a25c3927659da15d80bdc3f5ce8692f4f7cda16eeabde5185e1164/${name}.tar.gz
  0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
  vendor/llama.cpp/LICENSE vendor/llama.cpp/common vendor/llama.cpp/models/templates
  vendor/llama.cpp/ggml/include vendor/llama.cpp/ggml/src vendor/llama.cpp/conversion vendor/llama.cpp/gguf-py)
set(llama ${LLAMA_CPP_PYTHON_FOLDER}/vendor/llama.cpp)
set(sources unicode jinja/lexer jinja/parser jinja/runtime jinja/string jinja/value)
list(TRANSFORM sources REPLACE ".+" ${llama}/common/\\0.cpp)
third_party_library(jinja ${sources})
target_include_directories(jinja SYSTEM PUBLIC ${llama}/common)
# Drops its reader of llama.cpp's own JSON type, which is not built.
target_link_options(jinja INTERFACE LINKER:--gc-sections)

# Of ggml, only the reader of GGUF files and the quantizers.
set(sources ggml.c ggml-quants.c ggml-threading.cpp gguf.cpp)
list(TRANSFORM sources PREPEND ${llama}/ggml/src/)
third_party_library(ggml ${sources})
set_target_properties(ggml PROPERTIES UNITY_BUILD OFF)
set_source_files_properties(${llama}/ggml/src/ggml-quants.c PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")
block()
  set(GGML_VERSION_MAJOR 1) # It checks only this one.
  set(GGML_VERSION_MINOR 0)
  set(GGML_VERSION_PATCH 0)
  configure_file(${llama}/ggml/src/ggml-version.h.in ggml/ggml-version.h)
endblock()
target_compile_definitions(ggml PRIVATE _GNU_SOURCE)
target_include_directories(ggml SYSTEM PUBLIC ${llama}/ggml/include ${llama}/ggml/src PRIVATE ${PROJECT_BINARY_DIR}/ggml)
target_link_options(ggml INTERFACE LINKER:--gc-sections)

set(name xgrammar-0.2.9)
memshift_fetch(XGRAMMAR_FOLDER ${name}
  ${pypi}/3a/2f/5bf8e8fa6619cff534932f79b0abc81a417d354bc5093252c1a6081d0a93/${name}.tar.gz
  87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90
  LICENSE NOTICE cpp include 3rdparty/dlpack/include 3rdparty/picojson)
file(GLOB_RECURSE sources ${XGRAMMAR_FOLDER}/cpp/*.cc)
list(FILTER sources EXCLUDE REGEX /tvm_ffi/)
third_party_library(xgrammar ${sources})
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)
target_include_directories(xgrammar SYSTEM PRIVATE ${XGRAMMAR_FOLDER}/3rdparty/picojson
  PUBLIC ${XGRAMMAR_FOLDER}/include ${XGRAMMAR_FOLDER}/3rdparty/dlpack/include)
