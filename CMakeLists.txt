cmake_minimum_required(VERSION 3.25)
project(memshift VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(CTest)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(base)
add_subdirectory(kernels)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
