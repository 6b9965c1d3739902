# The installed package includes this file too.
find_package(Threads REQUIRED)
find_package(CURL REQUIRED)
find_package(Iconv REQUIRED)
find_package(OpenSSL REQUIRED)
# From version 22 it needs Abseil, which only its own file knows. Debian 12's has no such file.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE REQUIRED)
endif()
foreach(package absl fmt gRPC nlohmann_json)
  find_package(${package} CONFIG REQUIRED)
endforeach()

find_package(PkgConfig REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
