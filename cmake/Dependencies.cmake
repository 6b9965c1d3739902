find_package(OpenMP REQUIRED COMPONENTS CXX)
foreach(package CLI11 dnnl hwy prometheus-cpp RocksDB spdlog)
  find_package(${package} CONFIG REQUIRED)
endforeach()

pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(pq REQUIRED IMPORTED_TARGET libpq)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
find_library(STEMMER_LIBRARY stemmer REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)

# Beast, the HTTP server, is headers alone. Debian's Boost is years old, so this is conda-forge's.
set(boost_name libboost-headers-1.91.0-ha770c72_0)
set(BOOST_HEADERS ${PROJECT_SOURCE_DIR}/.tools/${boost_name}/include
    CACHE PATH "The folder that has boost/beast; it is fetched if it does not")
if(NOT EXISTS ${BOOST_HEADERS}/boost/beast.hpp)
  set(scratch ${PROJECT_BINARY_DIR}/${boost_name})
  file(DOWNLOAD https://conda.anaconda.org/conda-forge/linux-64/${boost_name}.conda ${scratch}/zip
       EXPECTED_HASH SHA256=a0c091d6d98fdee01d64af4c139ca3e58e23eb1fac5bb06eda2fd10fb98b5a4f)
  file(ARCHIVE_EXTRACT INPUT ${scratch}/zip DESTINATION ${scratch})
  file(ARCHIVE_EXTRACT INPUT ${scratch}/pkg-${boost_name}.tar.zst DESTINATION ${scratch})
  file(MAKE_DIRECTORY ${BOOST_HEADERS})
  file(COPY ${scratch}/include/boost DESTINATION ${BOOST_HEADERS})
  file(REMOVE_RECURSE ${scratch})
endif()
