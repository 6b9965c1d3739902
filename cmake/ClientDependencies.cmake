# The installed package includes this file too.
find_package(Threads REQUIRED)
find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Protobuf REQUIRED)
foreach(package absl fmt gRPC nlohmann_json)
  find_package(${package} CONFIG REQUIRED)
endforeach()

find_package(PkgConfig REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
