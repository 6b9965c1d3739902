cmake_minimum_required(VERSION 3.25)
project(remember LANGUAGES CXX)

if(MEMSHIFT_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(memshift GIT_REPOSITORY ${MEMSHIFT_GIT_URL} GIT_TAG HEAD)
  FetchContent_MakeAvailable(memshift)
else()
  find_package(memshift 0.1 REQUIRED)
endif()

add_executable(remember remember.cc)
target_link_libraries(remember PRIVATE memshift::client)
